"""Detections for image and video files, with the pictures of them saved on the way."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import PIL.Image

from ssod_jax.errors import UserError
from ssod_jax.inference.drawing import MASK_PALETTE, draw_detections
from ssod_jax.inference.predictor import Predictor
from ssod_jax.io.images import read_image
from ssod_jax.io.media import DRAWN_IMAGE, DRAWN_VIDEO, MASK
from ssod_jax.io.overlap import map_ahead
from ssod_jax.types import Detections, Image

Tag = TypeVar("Tag")
READERS = 2


def _read(path: Path) -> tuple[Image | UserError | OSError, Path]:
    try:
        return read_image(path), path
    except (UserError, OSError) as error:
        return error, path


@dataclass(frozen=True)
class Annotator:
    predictor: Predictor
    threshold: float | None
    masks: bool
    stems: Mapping[Path, str]
    """Where each input's pictures go, less the ending. Nothing is saved for the others."""
    on_unreadable: Callable[[Exception], None]
    """Told of each file that is damaged. The rest go on."""

    def images(self, paths: Iterable[Path]) -> Iterator[tuple[Path, Detections]]:
        for image, path, found in self._detect(self._readable_images(paths)):
            if path in self.stems:
                PIL.Image.fromarray(draw_detections(image, found)).save(self._output(path, DRAWN_IMAGE), quality=92)
                if self.masks:
                    mask = PIL.Image.fromarray(found.maps["mask"])
                    mask.putpalette(MASK_PALETTE.tobytes())
                    mask.save(self._output(path, MASK))
            yield path, found

    def video(self, path: Path) -> Iterator[Detections]:
        from ssod_jax.io.video import Frame, Video, VideoWriter

        with ExitStack() as files:
            try:
                video = files.enter_context(Video(path))
            except UserError as error:
                self.on_unreadable(error)
                return
            writer = None
            for image, time, found in self._detect(self._until_damage(video)):
                if path in self.stems:
                    writer = writer or files.enter_context(VideoWriter(self._output(path, DRAWN_VIDEO), video.rate))
                    writer.write(Frame(draw_detections(image, found), time))
                yield found

    def _readable_images(self, paths: Iterable[Path]) -> Iterator[tuple[Image, Path]]:
        for image, path in map_ahead(_read, paths, READERS):
            if isinstance(image, Exception):
                self.on_unreadable(image)
            else:
                yield image, path

    def _until_damage(self, frames: Iterable[tuple[Image, Tag]]) -> Iterator[tuple[Image, Tag]]:
        try:
            yield from frames
        except UserError as error:
            self.on_unreadable(error)

    def _detect(self, tagged: Iterable[tuple[Image, Tag]]) -> Iterator[tuple[Image, Tag, Detections]]:
        waiting: deque[tuple[Image, Tag]] = deque()  # `itertools.tee` would hold on to dozens more.

        def images() -> Iterator[Image]:
            for item in tagged:
                waiting.append(item)
                yield item[0]

        for found in self.predictor.stream(images(), self.threshold, maps=self.masks):
            if self.masks and "mask" not in found.maps:
                raise UserError("--masks needs the run folder of a model that has a segmentation branch.")
            yield *waiting.popleft(), found

    def _output(self, source: Path, ending: str) -> Path:
        path = Path(self.stems[source] + ending)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
