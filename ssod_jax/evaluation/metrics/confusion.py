"""Counts of true against predicted values, and the segmentation scores that follow from them."""

import numpy as np
from jaxtyping import Float, Int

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
