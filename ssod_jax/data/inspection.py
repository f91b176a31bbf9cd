"""The figures and the contact sheet behind `ssod inspect`."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from ssod_jax.data.dataset import Dataset
from ssod_jax.data.findings import Findings
from ssod_jax.data.probing import duplicates
from ssod_jax.inference.drawing import draw_boxes, draw_mask
from ssod_jax.types import Image, Sample

if TYPE_CHECKING:
    from ssod_jax.data.pipeline import Sampler

TILES, COLUMNS, TILE_SIZE, GAP = 24, 6, 288, 4


def overview(dataset: Dataset, findings: Findings) -> dict[str, Any]:
    return {
        "task": dataset.task,
        "sources": [{"path": o.path, "format": o.format, "splits_from": o.splits_from} for o in findings.origins],
        "unused": findings.unused,
        "classes": list(dataset.classes),
        "splits": {name: _split_counts(dataset, name) for name in dataset.splits},
        "lists": {name: len(examples) for name, examples in dataset.lists.items()},
        "duplicates": [
            [{"split": split, "image": example.image.name} for split, example in group]
            for group in duplicates(dataset.splits)
        ],
        "repairs": dict(findings.repairs),
        "notes": dict(findings.notes),
        "problems": findings.problems,
    }


def _split_counts(dataset: Dataset, name: str) -> dict[str, Any]:
    examples = dataset.splits[name]
    labels = np.concatenate([example.labels for example in examples])
    by_class = np.bincount(labels, minlength=len(dataset.classes)).tolist()
    return {
        "images": len(examples),
        "objects": len(labels),
        "labelled": dataset.is_labelled(name),
        "empty_images": sum(not len(example.labels) for example in examples),
        "most_objects": max(len(example.labels) for example in examples),
        "difficult": int(np.concatenate([example.difficult for example in examples]).sum()),
        "crowds": int(np.concatenate([example.crowd for example in examples]).sum()),
        "mask_share": sum(example.mask is not None for example in examples) / len(examples),
        "by_class": dict(zip(dataset.classes, by_class, strict=True)),
    }


def contact_sheet(sampler: "Sampler", classes: Sequence[str], seed: int) -> Image:
    """Training samples as the network gets them, with whichever of boxes, masks and classes they carry."""
    rng = np.random.default_rng(seed)
    samples = (sampler.sample(int(index), rng) for index in np.resize(rng.permutation(len(sampler)), TILES))
    tiles = islice((tile for sample in samples for tile in _tiles(sample, classes)), TILES)
    framed = np.pad(np.stack(list(tiles)), [(0, 0), (GAP, GAP), (GAP, GAP), (0, 0)], constant_values=255)
    return np.vstack([np.hstack(list(row)) for row in framed.reshape(-1, COLUMNS, *framed.shape[1:])])


def _tiles(sample: Sample, classes: Sequence[str]) -> Iterator[Image]:
    if sample["image"].ndim == 3:
        yield _tile(sample, classes)
    else:  # The sample is a stack of patches.
        for row, image in enumerate(sample["image"][: COLUMNS // 2]):
            yield _tile({"image": image, "labels": sample["labels"][row]}, classes)


def _tile(sample: Sample, classes: Sequence[str]) -> Image:
    height, width, channels = sample["image"].shape
    size, labels = (TILE_SIZE, TILE_SIZE), sample["labels"].ravel()
    tile = cv2.resize(sample["image"].repeat(3 // channels, axis=2), size, interpolation=cv2.INTER_AREA)
    if "mask" in sample:
        tile = draw_mask(tile, cv2.resize(sample["mask"], size, interpolation=cv2.INTER_NEAREST_EXACT))
    if "boxes" in sample:
        boxes = sample["boxes"] * TILE_SIZE / np.tile([width, height], 2)
        return draw_boxes(tile, boxes[labels >= 0], labels[labels >= 0], classes)
    present = np.unique(labels[(labels >= 0) & (labels < len(classes))])
    return draw_boxes(tile, np.tile([0, 0, *size], (len(present), 1)), present, classes)
