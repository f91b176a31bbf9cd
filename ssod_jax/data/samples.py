"""Training samples for a detector of boxes: an augmented view, its padded boxes, and its mask."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ssod_jax.boxes import padded
from ssod_jax.data.augment import Augmentation, View
from ssod_jax.data.cache import PixelCache, cached
from ssod_jax.inference.inputs import Fit
from ssod_jax.types import Example, Sample

MOSAIC_TILES = 4
CACHE_MB = 2048
ORDINARY_OBJECTS, CROWD_FACTOR = 128, 8


def capacities(counts: Sequence[int], tiles: int) -> list[int]:
    """The lengths that a sample's objects are padded to. There is one, unless some images hold far more than the rest.
    Then only their batches pay for them, and the step compiles once for each length."""
    limit, lengths = max(ORDINARY_OBJECTS, CROWD_FACTOR * float(np.median(counts))), {0}
    while max(lengths) < max(max(counts) * tiles, 1):
        most = max(count for count in counts if count <= limit)
        lengths.add(16 * math.ceil(max(most * tiles, 1) / 16))  # So that similar datasets share compiled code.
        limit *= CROWD_FACTOR
    return sorted(lengths - {0})


class BoxSampler:
    def __init__(
        self, examples: Sequence[Example], augmentation: Augmentation, mask_shape: tuple[int, int] | None = None
    ) -> None:
        if not mask_shape:  # Or true masks would be decoded for nothing.
            examples = [replace(example, mask=None) for example in examples]
        if isinstance(augmentation.takes, Fit):
            cache = PixelCache(CACHE_MB)
            examples = [cached(e, augmentation.most_scale(e), cache, key) for key, e in enumerate(examples)]
        self.examples, self.augmentation, self.mask_shape = examples, augmentation, mask_shape
        self.rarity = 1 / np.bincount(np.concatenate([example.labels for example in examples])).clip(1)
        tiles = MOSAIC_TILES if augmentation.mosaic else 1
        self.capacities = capacities([len(example.labels) for example in examples], tiles)
        may_add = any(operation.__module__ != Augmentation.__module__ for operation in augmentation.chain)
        self.ragged = len(self.capacities) > 1 or may_add

    def __len__(self) -> int:
        return len(self.examples)

    def image_id(self, index: int) -> str:
        return self.examples[index].id

    def sample(self, index: int, rng: np.random.Generator) -> Sample:
        return self.sample_of(self.augmentation.view(self.examples, index, self.rarity, rng))

    def sample_of(self, view: View) -> Sample:
        count = len(view.labels)  # An augmentation may add objects past every capacity, and none is to be lost.
        room = next((capacity for capacity in self.capacities if capacity >= count), 2 ** count.bit_length())
        boxes, labels = padded(view.boxes.astype(np.float32), room), padded(view.labels.astype(np.int32), room)
        sample = {"image": view.image, "boxes": boxes, "labels": labels}
        if self.mask_shape:
            rows, columns = (
                ((np.arange(cells) + 0.5) * side / cells).astype(int)
                for cells, side in zip(self.mask_shape, view.mask.shape, strict=True)
            )
            sample["mask"] = view.mask[rows][:, columns]
        return sample
