"""The ways that an image becomes a network's input. Training and prediction scale images by the same rule."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Protocol

import cv2
import msgspec
import numpy as np
from jaxtyping import Float, UInt8

from ssod_jax.boxes import centres
from ssod_jax.inference import frames
from ssod_jax.inference.resizing import FILL, luminance, resize
from ssod_jax.types import Image

type Pixels = UInt8[np.ndarray, "h w c"]
type Candidates = dict[str, np.ndarray]
"""One image's "boxes" (n, 4) in the input's pixels, "scores" (n, classes), and any maps."""

BATCHED_PIXELS = 2**19
"""Larger inputs go through the network one at a time, which bounds memory and is no slower."""


class Forward(Protocol):
    def __call__(self, images: UInt8[np.ndarray, "b h w c"], maps: bool = False) -> Mapping[str, Any]:
        """`Candidates` with a batch axis. The arrays may still be in the making, as JAX's are."""


class _Input(msgspec.Struct, frozen=True):
    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and channels that one call of the network takes, or the least that it can."""
        raise NotImplementedError

    @property
    def batchable(self) -> bool:
        return self.shape[0] * self.shape[1] <= BATCHED_PIXELS

    @property
    def exported_shape(self) -> tuple[int | str, ...]:
        return self.shape

    def scale(self, width: int, height: int) -> Float[np.ndarray, "2"]:
        """How much an image of this size is enlarged, along x and y."""
        raise NotImplementedError

    def prepare(self, image: Image) -> Pixels:
        pixels = luminance(image) if self.shape[2] == 1 else image
        width, height = np.maximum(self.scale(*image.shape[1::-1]) * image.shape[1::-1], 1).round().astype(int).tolist()
        return resize(pixels, width, height)

    def one_call(self, image: Image) -> Pixels:
        """An input for the bare network, to calibrate or check it on."""
        return self.prepare(image)

    def candidates(self, forward: Forward, inputs: Sequence[Pixels], maps: bool) -> list[Candidates]:
        """Runs the network on what `prepare` made."""
        arrays = {name: np.asarray(values) for name, values in forward(np.stack(inputs), maps=maps).items()}
        return [{name: values[row] for name, values in arrays.items()} for row in range(len(inputs))]

    def unpadded(self, values: Float[np.ndarray, "y x *c"], width: int, height: int) -> Float[np.ndarray, "_ _ *c"]:
        """The part of a map that shows an image of this size."""
        return values


class Stretch(_Input, frozen=True, tag="stretch"):
    """The image is stretched to a square, or to a height and a width."""

    size: int | tuple[int, int]
    channels: Literal[1, 3] = 3

    @property
    def shape(self) -> tuple[int, int, int]:
        return *height_and_width(self.size), self.channels

    def scale(self, width: int, height: int) -> Float[np.ndarray, "2"]:
        return np.divide(self.shape[1::-1], (width, height))


class Fit(_Input, frozen=True, tag="fit"):
    """The image keeps its shape. It is scaled to fit, and padded below and to the right."""

    height: int
    width: int
    tile: int = 0
    """If set, the network sees at most this many pixels a side at once."""
    overlap: int = 0
    """The least that neighbouring tiles share."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return min(self.height, self.tile or self.height), min(self.width, self.tile or self.width), 3

    @property
    def tiled(self) -> bool:
        return self.shape[:2] != (self.height, self.width)

    def scale(self, width: int, height: int) -> Float[np.ndarray, "2"]:
        scale = min(self.width / width, self.height / height)
        return np.maximum(np.multiply((width, height), scale).round(), 1) / (width, height)

    def prepare(self, image: Image) -> Pixels:
        pixels = super().prepare(image)
        below, right = self.height - pixels.shape[0], self.width - pixels.shape[1]
        return cv2.copyMakeBorder(pixels, 0, below, 0, right, cv2.BORDER_CONSTANT, value=FILL)

    def one_call(self, image: Image) -> Pixels:
        return self.prepare(image)[: self.shape[0], : self.shape[1]]

    def candidates(self, forward: Forward, inputs: Sequence[Pixels], maps: bool) -> list[Candidates]:
        if not self.tiled:
            return super().candidates(forward, inputs, maps)
        return [self._by_tiles(forward, pixels, maps) for pixels in inputs]

    def unpadded(self, values: Float[np.ndarray, "y x *c"], width: int, height: int) -> Float[np.ndarray, "_ _ *c"]:
        across, down = self.scale(width, height) * (width, height) / (self.width, self.height)
        return values[: max(round(down * len(values)), 1), : max(round(across * values.shape[1]), 1)]

    def _spans(self, side: int, tile: int) -> Iterator[tuple[int, float, float]]:
        """Along one axis: where each tile starts, and the range of centres that it answers for.

        Those ranges overlap a little, or an object on the border between two could be disowned by both.
        """
        count = 1 if side == tile else math.ceil((side - self.overlap) / (tile - self.overlap))
        starts = np.linspace(0, side - tile, count).round().astype(int)
        borders = [-np.inf, *(starts[:-1] + tile + starts[1:]) / 2, np.inf]
        for start, low, high in zip(starts.tolist(), borders, borders[1:], strict=False):
            yield start, low - self.overlap / 8, high + self.overlap / 8

    def tiles(self) -> Iterator[tuple[tuple[int, int], tuple[float, float], tuple[float, float]]]:
        """Each tile's top and left, and the least and the greatest (x, y) of the centres that it answers for."""
        rows, columns = self._spans(self.height, self.shape[0]), self._spans(self.width, self.shape[1])
        for (top, y0, y1), (left, x0, x1) in itertools.product(rows, columns):
            yield (top, left), (x0, y0), (x1, y1)

    def _by_tiles(self, forward: Forward, pixels: Pixels, maps: bool) -> Candidates:
        (height, width, _), boxes, scores = self.shape, [], []
        stitched: Candidates = {}
        for (top, left), low, high in self.tiles():
            (found,) = super().candidates(forward, [pixels[top : top + height, left : left + width]], maps)
            moved = found.pop("boxes") + np.array([left, top] * 2, np.float32)
            own = ((centres(moved) >= low) & (centres(moved) <= high)).all(axis=1)
            boxes.append(moved[own])
            scores.append(found.pop("scores")[own])
            for name, values in found.items():
                cells = np.divide(values.shape[:2], (height, width))
                whole, corner = (np.round(cells * at).astype(int) for at in ((self.height, self.width), (top, left)))
                canvas = stitched.setdefault(name, np.zeros((*whole, *values.shape[2:]), values.dtype))
                place = canvas[corner[0] :, corner[1] :][: len(values), : values.shape[1]]
                place[:] = values[: len(place), : place.shape[1]]
        return {"boxes": np.concatenate(boxes), "scores": np.concatenate(scores), **stitched}


class Slide(_Input, frozen=True, tag="slide"):
    """The image keeps its scale, and the network slides a window over it."""

    window: int
    stride: int
    channels: Literal[1, 3] = 1

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.window, self.window, self.channels

    @property
    def batchable(self) -> bool:
        return False

    @property
    def exported_shape(self) -> tuple[int | str, ...]:
        # Counted in windows, every layer's size is linear. From bare pixels JAX reasons for minutes about rounding.
        return *(f"{self.stride}*{cells}+{self.window - self.stride}" for cells in ("rows", "columns")), self.channels

    def span(self, count: int) -> int:
        """The pixels that so many windows in a row cover."""
        return self.window + (count - 1) * self.stride

    def scale(self, width: int, height: int) -> Float[np.ndarray, "2"]:
        return np.ones(2)

    def one_call(self, image: Image) -> Pixels:
        short = [(0, max(self.window - side, 0)) for side in image.shape[:2]]
        return np.pad(self.prepare(image), [*short, (0, 0)], mode="edge")

    def candidates(self, forward: Forward, inputs: Sequence[Pixels], maps: bool) -> list[Candidates]:
        return [frames.candidates(forward, pixels, self) for pixels in inputs]


class AsIs(_Input, frozen=True, tag="as_is"):
    """The image goes in untouched, to an exported file that holds its own resizing and NMS."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1, 1, 3

    @property
    def batchable(self) -> bool:
        return False

    def scale(self, width: int, height: int) -> Float[np.ndarray, "2"]:
        return np.ones(2)


type Input = Stretch | Fit | Slide | AsIs


def height_and_width(size: int | tuple[int, ...]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[-1])
