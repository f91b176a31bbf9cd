"""The one predictor behind run folders and exported files."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, overload

import numpy as np
from jaxtyping import UInt8

from ssod_jax.boxes import sizes
from ssod_jax.inference import frames
from ssod_jax.inference.merging import merge
from ssod_jax.inference.resizing import enlarge_heat, enlarge_mask, network_input
from ssod_jax.inference.spec import ModelSpec, Slide, Stretch, TopClass
from ssod_jax.io.images import as_image
from ssod_jax.io.overlap import in_batches, map_ahead, usable_cores
from ssod_jax.types import Detections, Image, ImageSource

if TYPE_CHECKING:
    import PIL.Image

Picture: TypeAlias = "str | Path | np.ndarray | PIL.Image.Image | ImageSource"
Candidates: TypeAlias = dict[str, np.ndarray]
"""One image's "boxes" (n, 4) in the input's pixels, "scores" (n, classes), and any maps."""

MOST_WORKERS = 4


class Forward(Protocol):
    def __call__(self, images: UInt8[np.ndarray, "b h w c"], maps: bool = False) -> Mapping[str, Any]:
        """`Candidates` with a batch axis. The arrays may still be in the making, as JAX's are."""


class Lanes(NamedTuple):
    """A second form of `forward` for streams, which `width` threads may call at once.

    One image is done soonest on all cores, but many are done soonest side by side, with no core waiting for another.
    """

    forward: Forward
    width: int


def read_picture(picture: Any) -> Image:
    """An `ImageSource` reads as pixels, and an open file as bytes."""
    return as_image(picture.read() if hasattr(picture, "read") else picture)


class Predictor:
    """Call it on a path, an RGB array, a PIL image or a list of them. `stream` takes any number, lazily."""

    def __init__(self, forward: Forward, spec: ModelSpec, batch_size: int = 1, lanes: Lanes | None = None) -> None:
        self.forward, self.spec, self.lanes = forward, spec, lanes
        self.batch_size = batch_size if isinstance(spec.input, Stretch) else 1
        self._turn = threading.Lock()

    @property
    def classes(self) -> tuple[str, ...]:
        return self.spec.classes

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, images: list[Any] | tuple[Any, ...], threshold: float | None = None, maps: bool = False
    ) -> list[Detections]: ...

    @overload
    def __call__(self, images: Picture, threshold: float | None = None, maps: bool = False) -> Detections: ...

    def __call__(
        self, images: Any, threshold: float | None = None, maps: bool = False
    ) -> Detections | list[Detections]:
        """`threshold` defaults to the one chosen on validation. `maps` adds the mask and the attention maps."""
        if isinstance(images, list | tuple):
            return list(self.stream(images, threshold, maps))
        return self._detect((0, [images]), threshold, maps)[0]

    def stream(
        self, images: Iterable[Picture], threshold: float | None = None, maps: bool = False
    ) -> Iterator[Detections]:
        """In order. Some batches are read or merged while another is in the network."""
        batches = enumerate(in_batches(images, self.batch_size))
        workers = self.lanes.width if self.lanes else min(usable_cores(), MOST_WORKERS)
        for found in map_ahead(partial(self._detect, threshold=threshold, maps=maps), batches, workers):
            yield from found

    def candidates(
        self, inputs: Sequence[UInt8[np.ndarray, "h w c"]], maps: bool = False, in_stream: bool = False
    ) -> list[Candidates]:
        """Runs the network on what `network_input` made."""
        needs = self.spec.input
        forward = self.lanes.forward if self.lanes and in_stream else self.forward
        with nullcontext() if self.lanes else self._turn:
            if isinstance(needs, Slide):
                return [frames.candidates(forward, pixels, needs) for pixels in inputs]
            outputs = forward(np.stack(inputs), maps=maps)
        arrays = {name: np.asarray(values) for name, values in outputs.items()}
        return [{name: values[row] for name, values in arrays.items()} for row in range(len(inputs))]

    def detections(self, candidates: Candidates, width: int, height: int, threshold: float | None = None) -> Detections:
        """Merges the candidates of an image of this size, and returns them in its pixels."""
        spec, extent = self.spec, np.array([width, height] * 2, np.float32)
        threshold = spec.threshold if threshold is None else threshold
        boxes, scores, labels = merge(candidates["boxes"], candidates["scores"], spec, threshold)
        if isinstance(spec.merge, TopClass):
            boxes = np.tile(extent * np.array([0, 0, 1, 1], np.float32), (len(scores), 1))
        elif isinstance(spec.input, Stretch):
            boxes = boxes * (extent / spec.input.size)
        boxes = boxes.clip(0, extent)
        keep = (scores >= threshold) & (sizes(boxes) > 0).all(axis=1)
        maps = {
            name: (enlarge_mask if name == "mask" else enlarge_heat)(values, width, height)
            for name, values in candidates.items()
            if name not in ("boxes", "scores")
        }
        return Detections(boxes[keep], scores[keep], labels[keep], spec.classes, maps)

    def _detect(self, batch: tuple[int, list[Picture]], threshold: float | None, maps: bool) -> list[Detections]:
        number, pictures = batch
        shapes, inputs = [], []
        for image in map(read_picture, pictures):
            shapes.append(image.shape)
            inputs.append(network_input(image, self.spec.input))
        if number > 0 or len(inputs) > 1:  # A short batch would be one more shape to compile.
            inputs += inputs[-1:] * (self.batch_size - len(inputs))
        return [
            self.detections(candidates, width, height, threshold)
            for candidates, (height, width, _) in zip(self.candidates(inputs, maps, number > 0), shapes, strict=False)
        ]
