"""Decoded pixels, kept because a network takes crops far faster than large files can be decoded."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ssod_jax.inference.resizing import resize
from ssod_jax.types import Example, Image, ImageSource, Mask, MaskSource

WORTH_SHRINKING = 0.75


class PixelCache:
    """Keeps what comes first until it is full. Access is random, so evicting would gain nothing."""

    processes = 1
    """How many loader processes, each with a copy, divide the megabytes between them."""

    def __init__(self, megabytes: float) -> None:
        self.megabytes, self.used = megabytes, 0
        self.kept: dict[int, np.ndarray] = {}

    def get(self, key: int, make: Callable[[int], np.ndarray]) -> np.ndarray:
        if key in self.kept:
            return self.kept[key]
        pixels = make(key)
        if self.used + pixels.nbytes <= self.megabytes * 2**20 / self.processes:
            self.kept[key] = pixels
            self.used += pixels.nbytes
        return pixels

    def __reduce__(self) -> tuple[type, tuple[float]]:
        """A loader worker starts with an empty one."""
        return PixelCache, (self.megabytes,)


@dataclass(frozen=True)
class _CachedImage:
    source: ImageSource
    size: tuple[int, int]
    cache: PixelCache
    key: int

    @property
    def name(self) -> str:
        return self.source.name

    def read(self) -> Image:
        return self.cache.get(self.key, lambda _: resize(self.source.read(), *self.size))


@dataclass(frozen=True)
class _ShrunkenMask:
    source: MaskSource
    size: tuple[int, int]

    def read(self) -> Mask:
        return cv2.resize(self.source.read(), self.size, interpolation=cv2.INTER_NEAREST_EXACT)


def cached(example: Example, scale: float, cache: PixelCache, key: int) -> Example:
    """The example at no more than the `scale` that is needed of it. Its pixels are the same, kept or not."""
    size = example.width, example.height
    if scale < WORTH_SHRINKING:
        size = max(round(scale * example.width), 1), max(round(scale * example.height), 1)
        boxes = example.boxes * np.array([size[0] / example.width, size[1] / example.height] * 2, np.float32)
        mask = example.mask and _ShrunkenMask(example.mask, size)
        example = replace(example, width=size[0], height=size[1], boxes=boxes, mask=mask, areas=None)
    return replace(example, image=_CachedImage(example.image, size, cache, key))
