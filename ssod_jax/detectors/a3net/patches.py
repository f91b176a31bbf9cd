"""Training samples for detection: patches around objects, and a large scene to search for hard negatives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from ssod_jax.boxes import centres, sizes
from ssod_jax.data.cache import PixelCache
from ssod_jax.detectors.a3net.distortion import Distortion, Grey, Linear, Point, on_backdrop, warp
from ssod_jax.detectors.a3net.windows import IGNORED, Windows
from ssod_jax.errors import UserError
from ssod_jax.inference.resizing import luminance
from ssod_jax.types import Example, Sample

LIKELY_SHARE = 0.6
"""The share of scenes centred where the dataset has objects: look-alikes stand there too, and not in the sky."""
UNWARPED_SHARE = 0.3
"""The share of scenes left as sharp as prediction sees them."""
ESTRANGED_SHARE = 0.4
"""The share of scenes made unnatural. Mining soon learns the look-alikes of a few hundred frames by heart."""


@dataclass(frozen=True)
class Recipe:
    per_sample: int
    block: int
    """The windows along a patch's side. At 2, a patch holds all four that vote for its object."""
    background: float
    """The share of patches taken at random and not around an object."""
    hard_negatives: int
    """The patches mined for each sample."""
    scene: int
    """The windows along the side of the crop that they are mined from."""
    cache_mb: int


class Patch(NamedTuple):
    pixels: Grey
    labels: Int[np.ndarray, "y x"]
    terms: Float[np.ndarray, "y x 4"]


def estranged(scene: Patch, rng: np.random.Generator) -> Patch:
    """On its side or upside down, and perhaps a negative. What its objects then are is left open."""
    turns = int(rng.integers(1, 4))
    pixels, labels, terms = (np.rot90(array, turns) for array in scene)
    pixels = np.ascontiguousarray(~pixels if rng.random() < 0.3 else pixels)
    return Patch(pixels, np.where(labels >= 0, IGNORED, labels), terms)


def usable(example: Example, windows: Windows, zoom: float) -> Bool[np.ndarray, " n"]:
    """Large objects can be shrunk into the range of sizes, but small ones enlarged only a little."""
    return example.trainable & ~example.difficult & (sizes(example.boxes).max(axis=1) * zoom >= windows.object_sizes[0])


class PatchSampler:
    """An epoch takes one scene from each frame. Objects are drawn from all frames, rare classes more often."""

    def __init__(self, examples: Sequence[Example], windows: Windows, recipe: Recipe, distortion: Distortion) -> None:
        self.examples, self.windows, self.recipe, self.distortion = examples, windows, recipe, distortion
        self.frames, self.surroundings = PixelCache(recipe.cache_mb / 2), PixelCache(recipe.cache_mb / 2)
        self.objects = [
            (frame, int(row))
            for frame, example in enumerate(examples)
            for row in np.flatnonzero(usable(example, windows, distortion.zoom))
        ]
        labels = np.array([examples[frame].labels[row] for frame, row in self.objects], int)
        self.cumulative_odds = np.cumsum(np.bincount(labels)[labels] ** -0.5)

    def require_objects(self) -> None:
        if not self.objects and any(example.trainable.any() for example in self.examples):
            largest = max(sizes(example.boxes).max(initial=0) for example in self.examples)
            least, most = self.windows.object_sizes
            raise UserError(
                f"No object to train on is near data.object_sizes ({least:g} to {most:g} pixels): "
                f"the largest is {largest:.0f}."
            )

    def __len__(self) -> int:
        return len(self.examples)

    def image_id(self, index: int) -> str:
        return self.examples[index].id

    def sample(self, index: int, rng: np.random.Generator) -> Sample:
        recipe, expose = self.recipe, self.distortion.expose
        scene = self._background(index, recipe.scene, rng)
        patches = [
            self._object(scene.pixels, rng)
            if self.objects and rng.random() >= recipe.background
            else self._background(index, recipe.block, rng)
            for _ in range(recipe.per_sample)
        ]
        sample = {
            "image": np.stack([expose(patch.pixels, rng) for patch in patches])[..., None],
            "labels": np.stack([patch.labels for patch in patches]),
            "terms": np.stack([patch.terms for patch in patches]),
        }
        if recipe.hard_negatives:
            scene = estranged(scene, rng) if rng.random() < ESTRANGED_SHARE else scene
            sample["scene_image"] = expose(scene.pixels, rng)[..., None]
            sample["scene_labels"], sample["scene_terms"] = scene.labels, scene.terms
        return sample

    def _background(self, frame: int, count: int, rng: np.random.Generator) -> Patch:
        """A square of windows from anywhere in the frame, with whatever objects it happens to hold."""
        example, place, side = self.examples[frame], rng.random(2), self.windows.span(count)
        if self.objects and rng.random() < LIKELY_SHARE:
            other, row = self.objects[rng.integers(len(self.objects))]
            owner = self.examples[other]
            place = centres(owner.boxes[row]) / [owner.width, owner.height] + 0.2 * (place - 0.5)
        scale = self.distortion.scale(rng)
        linear = self.distortion.linear(scale, rng)
        if rng.random() < UNWARPED_SHARE:
            scale, linear = 1.0, np.diag(np.sign(linear.diagonal()))
        extent = np.array([example.width, example.height])
        margin = np.minimum(count * self.windows.stride / scale, extent) / 2
        source, target = (place * extent).clip(margin, extent - margin).round(), np.full(2, side // 2)
        pixels = warp(self.frames.get(frame, self._read), linear, source, target, side)
        return Patch(pixels, *self._targets(example, slice(None), linear, source, target, count))

    def _object(self, scene: Grey, rng: np.random.Generator) -> Patch:
        """The centre is jittered so that, seen from any one window, it is off by up to the total stride."""
        index = int(self.cumulative_odds.searchsorted(rng.random() * self.cumulative_odds[-1]))
        (frame, row), block = self.objects[index], self.recipe.block
        example, side = self.examples[frame], self.windows.span(block)
        source, size = centres(example.boxes[row]), sizes(example.boxes[row])
        target = side / 2 + self.windows.stride / block * rng.uniform(-1, 1, 2)

        linear = self.distortion.linear(1, rng)
        least, most = self._side_range(size.max())
        linear *= least * (most / least) ** rng.random() / (size * np.hypot(*linear)).max()
        surroundings, (low, high) = self.surroundings.get(index, self._cut_out), self._reach(index)
        shrunk = surroundings.shape[::-1] / (high - low)
        pixels = warp(surroundings, linear / shrunk, (source - low) * shrunk, target, side)

        shown = slice(None)
        if rng.random() < self.distortion.backdrop:
            (top, left), shown = rng.integers(len(scene) - side + 1, size=2), slice(row, row + 1)
            backdrop = scene[top : top + side, left : left + side]
            pixels = on_backdrop(pixels, backdrop, target, size * np.hypot(*linear), rng)
        return Patch(pixels, *self._targets(example, shown, linear, source, target, block))

    def _side_range(self, side: float) -> tuple[float, float]:
        """The sizes at which an object is shown. Shrinking costs no sharpness, so it goes further than enlarging."""
        (least, most), zoom = self.windows.trained_sizes, self.distortion.zoom
        most = min(most, side * zoom)
        return max(least, most / zoom**2.5), most

    def _targets(
        self, example: Example, rows: slice, linear: Linear, source: Point, target: Point, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        boxes, wanted = example.boxes[rows], (example.trainable & ~example.difficult)[rows]
        moved = (centres(boxes) - source) @ linear.T + target
        return self.windows.targets(count, moved, sizes(boxes) * np.hypot(*linear), example.labels[rows], wanted)

    def _read(self, frame: int) -> Grey:
        return luminance(self.examples[frame].image.read())[..., 0]

    def _reach(self, index: int) -> tuple[Int[np.ndarray, "2"], Int[np.ndarray, "2"]]:
        """The corners of the part of its frame that an object's patches can show."""
        frame, row = self.objects[index]
        example = self.examples[frame]
        centre, side = centres(example.boxes[row]), sizes(example.boxes[row]).max()
        radius = 0.7 * self.windows.span(self.recipe.block) * side / self._side_range(side)[0]
        low, high = np.floor(centre - radius).astype(int), np.ceil(centre + radius).astype(int)
        return np.maximum(low, 0), np.minimum(high, [example.width, example.height])

    def _cut_out(self, index: int) -> Grey:
        """That part, no larger than it is ever shown."""
        (frame, row), (low, high) = self.objects[index], self._reach(index)
        side = sizes(self.examples[frame].boxes[row]).max()
        scale = min(1, self._side_range(side)[1] / side)
        part = self.frames.get(frame, self._read)[low[1] : high[1], low[0] : high[0]]
        return cv2.resize(part, [math.ceil(length * scale) for length in high - low], interpolation=cv2.INTER_AREA)
