"""Counts of true against predicted values, for the pixels of masks and for images that have one class."""

import numpy as np
from jaxtyping import Float, Int

from ssod_jax.evaluation.metrics.matching import ranking
from ssod_jax.evaluation.metrics.tables import DetectionTable, GroundTruth
from ssod_jax.types import IGNORE, Mask


def count_pairs(
    true: Int[np.ndarray, " n"], predicted: Int[np.ndarray, " n"], size: int
) -> Int[np.ndarray, "true predicted"]:
    return np.bincount(true.astype(int) * size + predicted, minlength=size * size).reshape(size, size)


def count_pixels(true: Mask, predicted: Mask, classes: int) -> Int[np.ndarray, "true predicted"]:
    """Background comes first. The counts of several images add up, so no mask need be kept."""
    known = true != IGNORE
    return count_pairs(true[known], predicted[known], classes + 1)


def pixel_ious(counts: Int[np.ndarray, "true predicted"]) -> Float[np.ndarray, " true"]:
    """Each class's IoU over all pixels of all images, as VOC defines it. NaN for a class that no true mask holds."""
    shared, true = counts.diagonal(), counts.sum(axis=1)
    return np.where(true > 0, shared / np.maximum(true + counts.sum(axis=0) - shared, 1), np.nan)


def answers(truth: GroundTruth, found: DetectionTable) -> Int[np.ndarray, " n"]:
    """For each row of `truth`, the label of its image's best detection, or -1 if it has none."""
    ranked = found[ranking(found.scores)]
    answered, best = np.unique(ranked.images, return_index=True)
    labels = np.full(max(truth.images.max(initial=0), answered.max(initial=0)) + 1, -1)
    labels[answered] = ranked.labels[best]
    return labels[truth.images]
