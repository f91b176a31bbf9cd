"""The one predictor behind run folders and exported files."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
from jaxtyping import UInt8

from ssod_jax.boxes import sizes
from ssod_jax.errors import UserError
from ssod_jax.inference.detections import Detections
from ssod_jax.inference.inputs import Candidates, Forward
from ssod_jax.inference.resizing import enlarge_heat, enlarge_mask
from ssod_jax.inference.spec import ModelSpec
from ssod_jax.io.media import Picture, find_media, is_video, pictures_in
from ssod_jax.io.overlap import in_batches, map_ahead, usable_cores

log = logging.getLogger(__name__)

type Maps = bool | str
"""Whether to add the mask and the attention maps, or the name of the only one to add."""

MOST_WORKERS = 4


class Lanes(NamedTuple):
    """A second form of `forward` for streams, which `width` threads may call at once.

    One image is done soonest on all cores, but many are done soonest side by side, with no core waiting for another.
    """

    forward: Forward
    width: int


class Predictor:
    """Call it on a path, an RGB array, a PIL image or a list of them. `stream` takes any number, lazily."""

    def __init__(self, forward: Forward, spec: ModelSpec, batch_size: int = 1, lanes: Lanes | None = None) -> None:
        self.forward, self.spec, self.lanes = forward, spec, lanes
        self.batch_size = batch_size if spec.input.batchable else 1
        self._turn = threading.Lock()

    @property
    def classes(self) -> tuple[str, ...]:
        return self.spec.classes

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, images: list[Any] | tuple[Any, ...], threshold: float | None = None, maps: Maps = False
    ) -> list[Detections]: ...

    @overload
    def __call__(self, images: Any, threshold: float | None = None, maps: Maps = False) -> Detections: ...

    def __call__(
        self, images: Any, threshold: float | None = None, maps: Maps = False
    ) -> Detections | list[Detections]:
        """`threshold` defaults to the one chosen on validation. `maps` adds the mask and the attention maps."""
        pixel_range = self.spec.pixel_range
        if isinstance(images, list | tuple):
            return list(self.detect((Picture(image, pixel_range) for image in images), threshold, maps))
        if isinstance(images, str | os.PathLike) and (Path(images).is_dir() or is_video(Path(images))):
            raise UserError(f"{images} is a folder or a video. Loop over `detector.stream(...)` to read it.")
        return self._detect((0, [Picture(images, pixel_range)]), threshold, maps)[0]

    def stream(
        self, source: str | Path | int | Iterable[Any], threshold: float | None = None, maps: Maps = False
    ) -> Iterator[Detections]:
        """In order and lazily, for a video, a folder, a camera's number, a stream's address, or any iterable of images.

        A folder's unreadable files are logged and the rest go on. Anything else that is unreadable raises.
        """
        pixel_range, on_error = self.spec.pixel_range, None
        if isinstance(source, np.ndarray) and source.shape[2:] in ((), (1,), (3,), (4,)):
            source = [source]  # One image, whose rows would pass for images too.
        if isinstance(source, str | os.PathLike | int):
            on_error = partial(log.warning, "%s") if Path(str(source)).is_dir() else None
            pictures = pictures_in(find_media([source]), pixel_range, on_error)
        else:
            pictures = (Picture(image, pixel_range) for image in source)
        held, previous = isinstance(source, list | tuple | np.ndarray), None
        for found in self.detect(pictures, threshold, maps, on_error):
            if previous and not held:
                previous.release()
            previous = found.picture
            yield found

    def detect(
        self,
        pictures: Iterable[Picture],
        threshold: float | None = None,
        maps: Maps = False,
        on_error: Callable[[UserError], None] | None = None,
    ) -> Iterator[Detections]:
        """Some batches are read or merged while another is in the network. `on_error` is told of unreadable ones."""
        batches = enumerate(in_batches(pictures, self.batch_size, attrgetter("weight")))
        workers = self.lanes.width if self.lanes else min(usable_cores(), MOST_WORKERS)
        detect = partial(self._detect, threshold=threshold, maps=maps, on_error=on_error)
        for found in map_ahead(detect, batches, workers, lambda batch: sum(picture.weight for picture in batch[1])):
            yield from found

    def candidates(
        self, inputs: Sequence[UInt8[np.ndarray, "h w c"]], maps: bool = False, in_stream: bool = False
    ) -> list[Candidates]:
        """Runs the network on what `spec.input.prepare` made."""
        forward = self.lanes.forward if self.lanes and in_stream else self.forward

        def in_turn(images: UInt8[np.ndarray, "b h w c"], maps: bool = False) -> Mapping[str, Any]:
            with nullcontext() if self.lanes else self._turn:
                return forward(images, maps=maps)

        return self.spec.input.candidates(in_turn, inputs, maps)

    def detections(self, candidates: Candidates, width: int, height: int, threshold: float | None = None) -> Detections:
        """Merges the candidates of an image of this size, and returns them in its pixels."""
        spec, extent = self.spec, np.array([width, height] * 2, np.float32)
        threshold = spec.threshold if threshold is None else threshold
        scores = candidates["scores"]
        if spec.only:
            scores = np.where(np.isin(spec.classes, spec.only), scores, -1)
        boxes, scores, labels = spec.merge(candidates["boxes"], scores, spec.min_score, threshold, spec.max_detections)
        boxes = (boxes / np.tile(spec.input.scale(width, height), 2)).astype(np.float32).clip(0, extent)
        keep = (scores >= threshold) & (sizes(boxes) > 0).all(axis=1)
        maps = {
            name: (enlarge_mask if name == "mask" else enlarge_heat)(
                spec.input.unpadded(values, width, height), width, height
            )
            for name, values in candidates.items()
            if name not in ("boxes", "scores")
        }
        return Detections(boxes[keep], scores[keep], labels[keep], spec.classes, maps)

    def _detect(
        self,
        batch: tuple[int, list[Picture]],
        threshold: float | None,
        maps: Maps,
        on_error: Callable[[UserError], None] | None = None,
    ) -> list[Detections]:
        number, pictures = batch
        read, inputs = [], []
        for picture in pictures:
            try:
                image = picture.read(warn=True)
            except UserError as error:
                if not on_error:
                    raise
                on_error(error)
            else:
                read.append((picture, (image.shape[1], image.shape[0])))
                inputs.append(self.spec.input.prepare(image))
        if not inputs:
            return []
        in_stream = number > 0 and sum(picture.weight for picture in pictures) < 1
        if in_stream or len(inputs) > 1:  # A short batch would be one more shape to compile.
            inputs += inputs[-1:] * (self.batch_size - len(inputs))
        results = []
        for candidates, (picture, size) in zip(self.candidates(inputs, bool(maps), in_stream), read, strict=False):
            if isinstance(maps, str):
                candidates = {name: values for name, values in candidates.items() if name in ("boxes", "scores", maps)}
            results.append(replace(self.detections(candidates, *size, threshold), size=size, picture=picture))
        return results
