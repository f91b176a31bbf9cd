"""From a network's thousands of candidates to a few detections."""

from typing import ClassVar

import cv2
import msgspec
import numpy as np
from jaxtyping import Float, Int

from ssod_jax.boxes import sizes
from ssod_jax.inference.voting import vote
from ssod_jax.types import Boxes, Task

type Scores = Float[np.ndarray, "n classes"]
type Scored = tuple[Boxes, Float[np.ndarray, " n"], Int[np.ndarray, " n"]]
"""Boxes, scores and labels, best first."""

CANDIDATES_PER_DETECTION = 64
"""With `max_detections`, this bounds the time that an untrained network's flood of candidates can take."""


def best_candidates(boxes: Boxes, scores: Scores, least: float, limit: int) -> Scored:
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


class Nms(msgspec.Struct, frozen=True, tag="suppress"):
    """Non-maximum suppression within each class."""

    iou: float
    task: ClassVar[Task] = "detection"

    def __call__(self, boxes: Boxes, scores: Scores, least: float, shown: float, limit: int) -> Scored:
        """At most `limit` detections from the candidates that score `least`. The caller will drop those below
        `shown`, so a rule may save the work."""
        return nms(best_candidates(boxes, scores, max(least, shown), CANDIDATES_PER_DETECTION * limit), self.iou, limit)


class Vote(msgspec.Struct, frozen=True, tag="vote"):
    """Groups of at least `votes` overlapping boxes are averaged, and the rest dropped. Weak boxes vote too."""

    iou: float
    votes: int
    task: ClassVar[Task] = "detection"

    def __call__(self, boxes: Boxes, scores: Scores, least: float, shown: float, limit: int) -> Scored:
        candidates = best_candidates(boxes, scores, least, CANDIDATES_PER_DETECTION * limit)
        boxes, agreed, labels = vote(*candidates, self.iou, self.votes)
        return boxes[:limit], agreed[:limit], labels[:limit]


class TopClass(msgspec.Struct, frozen=True, tag="top_class"):
    """Recognition: the best class of the only candidate, with a box that any image clips to its own edges."""

    task: ClassVar[Task] = "recognition"

    def __call__(self, boxes: Boxes, scores: Scores, least: float, shown: float, limit: int) -> Scored:
        return best_candidates(np.array([[0, 0, np.inf, np.inf]] * len(boxes), np.float32), scores, -np.inf, 1)
