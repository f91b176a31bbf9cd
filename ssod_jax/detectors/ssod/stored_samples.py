"""Training samples that carry stored features: windows, by whole cells, on a few fixed views of each image."""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Int
from rich.console import Console
from rich.progress import track

from ssod_jax.data.augment import Augmentation, View, crop, flipped
from ssod_jax.data.samples import BoxSampler
from ssod_jax.detectors.ssod.store import FeatureStore
from ssod_jax.errors import UserError
from ssod_jax.io.overlap import map_ahead, usable_cores
from ssod_jax.types import Example, Sample

log = logging.getLogger(__name__)

GRAIN = 64
"""A view's sides are rounded up to this, so that few shapes are compiled."""
MOST_MIRRORED = 1500
"""A dataset of more views has variety enough, and is not stored a second time as its mirror image."""


@dataclass(frozen=True)
class _Held:
    pixels: np.ndarray
    name: str = ""

    def read(self) -> Any:
        return self.pixels


def _as_example(view: View) -> Example:
    (height, width), none = view.mask.shape, np.zeros(len(view.labels), bool)
    return Example("", _Held(view.image), width, height, view.boxes, view.labels, none, none, mask=_Held(view.mask))


def view_windows(example: Example, augmentation: Augmentation) -> Int[np.ndarray, "views 4"]:
    """The whole image or, if prediction would tile it, overlapping tiles. They are in the pixels of the input."""
    takes = augmentation.takes
    extent = (takes.scale(example.width, example.height) * (example.width, example.height)).round()
    size = np.minimum(np.ceil(extent / GRAIN) * GRAIN, takes.shape[1::-1])
    starts = (
        np.linspace(0, spare, 1 + math.ceil(spare / (0.75 * side))).round()
        for spare, side in zip((extent - size).clip(0), size, strict=True)
    )
    return np.array([[*corner, *(corner + size)] for corner in itertools.product(*starts)], int)


class StoredSampler(BoxSampler):
    def __init__(
        self,
        examples: Sequence[Example],
        augmentation: Augmentation,
        mask_shape: tuple[int, int] | None,
        store: FeatureStore,
        flip: bool,
    ) -> None:
        super().__init__(examples, replace(augmentation.plain(), zoom=(1.0, 1.0)), mask_shape)
        self.store, self.stride = store, store.network.backbone.strides[-1]
        windows = np.concatenate([view_windows(example, augmentation) for example in self.examples])
        self.mirrored = flip and len(windows) <= MOST_MIRRORED
        cells = np.ceil((windows[:, 2:] - windows[:, :2]) / self.stride).prod(axis=1).sum()
        self.bytes = int(cells + 5 * len(windows)) * store.channels * (1 + self.mirrored)

    def _view(self, example: Example, window: Int[np.ndarray, "4"]) -> View:
        scale = np.tile(self.augmentation.takes.scale(example.width, example.height), 2)
        width, height = (window[2:] - window[:2]).tolist()
        return crop(example, window / scale, width, height, self.augmentation.least_visible)

    def images(self) -> Iterator[np.ndarray]:
        for example in self.examples:
            for window in view_windows(example, self.augmentation):
                view = self._view(example, window)
                yield from (view.image, *([flipped(view).image] if self.mirrored else []))

    @property
    def fits(self) -> bool:
        return self.bytes <= 1e9 * self.store.gigabytes

    def prepare(self) -> None:
        if not self.fits:
            raise UserError(f"The features take {self.bytes / 1e9:.1f} GB. Raise train.store_gb to that or more.")
        paths = [self.store.path(image) for image in self.images()]
        self.store.make_room(paths, self.bytes)
        if not all(path.exists() for path in paths):
            log.info("Storing %.1f GB of features in %s. Delete it at any time.", self.bytes / 1e9, self.store.folder)
            # One image's products are too small to keep every core busy.
            made = map_ahead(self.store.features, self.images(), usable_cores())
            for _ in track(made, "Features", len(paths), console=Console(stderr=True)):
                pass

    def sample(self, index: int, rng: np.random.Generator) -> Sample:
        example, size = self.examples[index], np.array(self.augmentation.shape[::-1])
        scale = self.augmentation.takes.scale(example.width, example.height)
        corner = self.augmentation.window(example, size, self.rarity, rng)[:2] * scale
        windows = view_windows(example, self.augmentation)
        window = windows[np.abs(windows[:, :2] + windows[:, 2:] - 2 * corner - size).sum(axis=1).argmin()]
        whole, extent = self._view(example, window), window[2:] - window[:2]
        corner = corner - window[:2]
        if self.mirrored and rng.random() < 0.5:
            whole, corner[0] = flipped(whole), extent[0] - size[0] - corner[0]
        left, top = cell = (corner.clip(0, (extent - size).clip(0)) / self.stride).round().astype(int)

        part = np.tile(cell * self.stride, 2) + np.array([0, 0, *size], float)
        view = crop(_as_example(whole), part, int(size[0]), int(size[1]), self.augmentation.least_visible)
        stored, (columns, rows) = self.store.features(whole.image), np.ceil(size / self.stride).astype(int)
        features = stored["features"][top : top + rows, left : left + columns]
        features = np.pad(features, [(0, rows - features.shape[0]), (0, columns - features.shape[1]), (0, 0)])
        return self.sample_of(view) | stored | {"features": features}
