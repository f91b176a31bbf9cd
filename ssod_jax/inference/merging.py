"""From a network's thousands of candidates to a few detections."""

from typing import TypeAlias

import cv2
import numpy as np
from jaxtyping import Float, Int

from ssod_jax.boxes import sizes
from ssod_jax.inference.spec import ModelSpec, TopClass, Vote
from ssod_jax.inference.voting import vote
from ssod_jax.types import Boxes

Scored: TypeAlias = tuple[Boxes, Float[np.ndarray, " n"], Int[np.ndarray, " n"]]
"""Boxes, scores and labels, best first."""

CANDIDATES_PER_DETECTION = 64
"""With `max_detections`, this bounds the time that an untrained network's flood of candidates can take."""


def best_candidates(boxes: Boxes, scores: Float[np.ndarray, "n classes"], least: float, limit: int) -> Scored:
    """The best pairs of a box and a class that score `least` or more."""
    flat = scores.reshape(-1)
    chosen = np.flatnonzero(flat >= least)
    if len(chosen) > limit:
        chosen = np.sort(chosen[np.argpartition(flat[chosen], -limit)[-limit:]])
    chosen = chosen[np.argsort(-flat[chosen], kind="stable")]
    rows, labels = np.divmod(chosen, scores.shape[1])
    return boxes[rows], flat[chosen], labels


def nms(candidates: Scored, iou: float, limit: int) -> Scored:
    """Greedy non-maximum suppression within each class, keeping at most `limit`.

    A box's fate depends only on better boxes, so the best few are tried first, and more only if too few survive.
    """
    boxes, scores, labels = candidates
    if not len(boxes):
        return candidates
    # Far apart, the classes cannot suppress each other.
    corners = boxes[:, :2] + labels[:, None] * (float(boxes.max() - boxes.min()) + 1)
    rectangles, ranks = np.hstack([corners, sizes(boxes)]), np.arange(len(boxes), 0, -1, dtype=np.float32)
    tried = limit
    while True:
        tried *= 4
        kept = np.asarray(cv2.dnn.NMSBoxes(rectangles[:tried], ranks[:tried], 0, iou), np.intp)[:limit]  # type: ignore[arg-type]
        if len(kept) == limit or tried >= len(boxes):
            return boxes[kept], scores[kept], labels[kept]


def merge(boxes: Boxes, scores: Float[np.ndarray, "n classes"], spec: ModelSpec, threshold: float) -> Scored:
    """Applies the spec's rule. `threshold` only saves work: the caller still drops what falls below it."""
    rule, limit = spec.merge, spec.max_detections
    if spec.only:
        scores = np.where(np.isin(spec.classes, spec.only), scores, -1)
    if isinstance(rule, TopClass):
        return best_candidates(boxes, scores, -np.inf, 1)
    most = CANDIDATES_PER_DETECTION * limit
    if isinstance(rule, Vote):  # Weak windows still vote, whatever the threshold.
        boxes, agreed, labels = vote(*best_candidates(boxes, scores, spec.min_score, most), rule)
        return boxes[:limit], agreed[:limit], labels[:limit]
    return nms(best_candidates(boxes, scores, max(spec.min_score, threshold), most), rule.iou, limit)
