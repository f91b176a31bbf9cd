"""Decoded pixels, kept because a network takes crops far faster than large files can be decoded."""

from collections.abc import Callable

import numpy as np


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
