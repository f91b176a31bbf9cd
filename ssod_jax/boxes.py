"""Geometry of `[x0, y0, x1, y1]` boxes. Leading axes broadcast."""

from typing import Any

import numpy as np
from jaxtyping import Float

type AnyArray = Any
"""A NumPy or a JAX array. Results are of the same kind."""

TINY = 1e-9


def sizes(boxes: Float[AnyArray, "... 4"]) -> Float[AnyArray, "... 2"]:
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: Float[AnyArray, "... 4"]) -> Float[AnyArray, "... 2"]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def from_centres(centre: Float[AnyArray, "... 2"], size: Float[AnyArray, "... 2"]) -> Float[AnyArray, "... 4"]:
    low, high = centre - size / 2, centre + size / 2
    return low.__array_namespace__().concat([low, high], axis=-1)


def area(boxes: Float[AnyArray, "... 4"]) -> Float[AnyArray, "..."]:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(a: Float[AnyArray, "... 4"], b: Float[AnyArray, "... 4"]) -> Float[AnyArray, "..."]:
    xp = a.__array_namespace__()
    width = xp.minimum(a[..., 2], b[..., 2]) - xp.maximum(a[..., 0], b[..., 0])
    height = xp.minimum(a[..., 3], b[..., 3]) - xp.maximum(a[..., 1], b[..., 1])
    return xp.maximum(width, 0) * xp.maximum(height, 0)


def iou(a: Float[AnyArray, "... 4"], b: Float[AnyArray, "... 4"]) -> Float[AnyArray, "..."]:
    """Intersection over union, box by box.

    >>> iou(np.array([0, 0, 2, 2]), np.array([[0, 0, 2, 1], [2, 0, 4, 2]])).tolist()
    [0.5, 0.0]
    """
    shared = intersection(a, b)
    return shared / a.__array_namespace__().maximum(area(a) + area(b) - shared, TINY)


def pairwise_iou(a: Float[AnyArray, "... n 4"], b: Float[AnyArray, "... m 4"]) -> Float[AnyArray, "... n m"]:
    return iou(a[..., :, None, :], b[..., None, :, :])


def generalised_iou(a: Float[AnyArray, "... 4"], b: Float[AnyArray, "... 4"]) -> Float[AnyArray, "..."]:
    """IoU less the share of the enclosing box that neither covers, so that disjoint boxes still have a gradient
    (Rezatofighi et al., 2019).

    >>> float(generalised_iou(np.array([0, 0, 1, 1]), np.array([3, 0, 4, 1])))
    -0.5
    """
    xp = a.__array_namespace__()
    union = area(a) + area(b) - intersection(a, b)
    hull = xp.maximum(a[..., 2:], b[..., 2:]) - xp.minimum(a[..., :2], b[..., :2])
    hull_area = hull[..., 0] * hull[..., 1]
    return iou(a, b) - (hull_area - union) / xp.maximum(hull_area, TINY)


def padded(array: np.ndarray, length: int, axis: int = 0) -> np.ndarray:
    """Boxes or labels, with room for `length` objects. Signed whole numbers get -1, which is no class, and others 0."""
    if array.shape[axis] == length:
        return array
    widths = [(0, length - size if index == axis else 0) for index, size in enumerate(array.shape)]
    return np.pad(array, widths, constant_values=-1 if array.dtype.kind == "i" else 0)
