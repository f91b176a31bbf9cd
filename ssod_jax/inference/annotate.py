"""Saving what `ssod predict --out` draws: a picture for each image, and a video for each video."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import PIL.Image

from ssod_jax.inference.detections import Detections
from ssod_jax.inference.drawing import MASK_PALETTE
from ssod_jax.io.files import replacing
from ssod_jax.io.images import write_image
from ssod_jax.io.media import Media

DRAWN_IMAGE, DRAWN_VIDEO, MASK = ".boxes.jpg", ".boxes.mp4", ".mask.png"
LONGEST_STEM = 240
"""In bytes. Most file systems allow 255 for a name."""


def unique_stems(wanted: Sequence[Path]) -> list[Path]:
    """Names that would clash get -2, -3 and so on. Case is ignored, as many file systems do."""
    taken: set[str] = set()
    stems, numbers = [], defaultdict[str, Iterator[int]](lambda: itertools.count(1))
    for path in wanted:
        plain = str(path.with_name(path.name.encode(errors="replace")[:LONGEST_STEM].decode(errors="ignore")))
        tries = (plain + (f"-{number}" if number > 1 else "") for number in numbers[plain.casefold()])
        stem = next(stem for stem in tries if stem.casefold() not in taken)
        taken.add(stem.casefold())
        stems.append(Path(stem))
    return stems


class Drawings:
    """Takes results in order. A file replaces its earlier version only once it is whole."""

    def __init__(self, out: Path, files: Sequence[Media], **style: Any) -> None:
        """`style` is for `Detections.draw`."""
        started = time.strftime("-%Y%m%d-%H%M%S")  # A recording cannot be made again, so it replaces no other.
        wanted = [m.within.with_name(m.within.stem + started * (m.live is not None)) for m in files]
        self.stems = {media: out / stem for media, stem in zip(files, unique_stems(wanted), strict=True)}
        self.folders = [stem.parent for stem in self.stems.values()]
        self._style, self._video = style, ExitStack()
        self._media: Media | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._video.__exit__(*failure)

    def add(self, found: Detections) -> None:
        assert found.picture and found.picture.media
        media = found.picture.media
        first, self._media = media != self._media, media
        if first:
            self._video.close()
            self.stems[media].parent.mkdir(parents=True, exist_ok=True)
        if found.picture.rate and found.picture.time is not None:
            from ssod_jax.io.video import Frame, VideoWriter

            if first:
                partial = self._video.enter_context(replacing(Path(f"{self.stems[media]}{DRAWN_VIDEO}")))
                self._writer = self._video.enter_context(VideoWriter(partial, found.picture.rate))
            self._writer.write(Frame(found.draw(**self._style), found.picture.time))
            return
        write_image(Path(f"{self.stems[media]}{DRAWN_IMAGE}"), found.plot(**self._style))
        if "mask" in found.maps:
            mask = PIL.Image.fromarray(found.maps["mask"])
            mask.putpalette(MASK_PALETTE.tobytes())
            write_image(Path(f"{self.stems[media]}{MASK}"), mask)
