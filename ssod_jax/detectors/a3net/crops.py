"""Training samples for recognition: whole images, each of one class."""

import math
from collections.abc import Sequence

import numpy as np

from ssod_jax.data.cache import PixelCache
from ssod_jax.detectors.a3net.distortion import Distortion, Grey, warp
from ssod_jax.inference.inputs import Stretch
from ssod_jax.types import Example, Sample


class CropSampler:
    """A sample holds several images, since the pipeline's work for a sample outweighs that for so small an image."""

    def __init__(
        self, examples: Sequence[Example], size: int, per_sample: int, distortion: Distortion, cache_mb: int
    ) -> None:
        self.examples, self.size, self.distortion, self.cache = examples, size, distortion, PixelCache(cache_mb)
        # Mixed once, since datasets often come sorted by class. The last group is filled up from the first.
        mixed = np.random.default_rng(0).permutation(len(examples))
        self.groups = np.resize(mixed, (math.ceil(len(examples) / per_sample), per_sample))

    def __len__(self) -> int:
        return len(self.groups)

    def image_id(self, index: int) -> str:
        return ", ".join(self.examples[member].id for member in self.groups[index])

    def sample(self, index: int, rng: np.random.Generator) -> Sample:
        members = self.groups[index].tolist()
        images = np.stack([self._distorted(self.cache.get(member, self._read), rng) for member in members])
        labels = np.array([self.examples[member].labels[0] for member in members], np.int32)
        return {"image": images[..., None], "labels": labels}

    def _read(self, index: int) -> Grey:
        return Stretch(self.size, channels=1).prepare(self.examples[index].image.read())[..., 0]

    def _distorted(self, pixels: Grey, rng: np.random.Generator) -> Grey:
        distortion, middle = self.distortion, np.full(2, self.size / 2)
        target = middle + self.size * distortion.shift * rng.uniform(-1, 1, 2)
        linear = distortion.linear(distortion.scale(rng), rng)
        return distortion.expose(warp(pixels, linear, middle, target, self.size), rng)
