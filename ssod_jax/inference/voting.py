"""A3Net's merging (section 3.5): a detection needs several windows that agree on its box."""

import numpy as np
from jaxtyping import Float, Int

from ssod_jax.boxes import iou, sizes
from ssod_jax.types import Boxes

VOTERS = 4
"""The windows that are trained to answer for one object."""


def vote(
    boxes: Boxes, scores: Float[np.ndarray, " n"], labels: Int[np.ndarray, " n"], overlap: float, votes: int
) -> tuple[Boxes, Float[np.ndarray, " n"], Int[np.ndarray, " n"]]:
    """One detection for each group of at least `votes` boxes, best first.

    The best unused box gathers the unused boxes of its class that overlap it by more than `overlap`. The group's box
    is their mean, weighted by score. Its score is the mean of the best `VOTERS`, with 0 for any that is missing.
    Boxes that overlap the leader by half as much are poorer views of the same object, and form no second group.
    """
    # In order of their left edges, the boxes that can overlap any one box form a short run.
    order = np.argsort(boxes[:, 0], kind="stable")
    boxes, scores, labels = boxes[order], scores[order], labels[order]
    echo = max(overlap / 2, 1e-3)
    reach = sizes(boxes)[:, 0] * (1 - echo) / echo
    starts = np.searchsorted(boxes[:, 0], boxes[:, 0] - reach)
    stops = np.searchsorted(boxes[:, 0], boxes[:, 2])

    unused, groups = np.ones(len(boxes), bool), []
    for leader in np.argsort(-scores, kind="stable").tolist():
        if not unused[leader]:
            continue
        run = slice(starts[leader], stops[leader])
        rivals = run.start + np.flatnonzero(unused[run] & (labels[run] == labels[leader]))
        if len(rivals) < votes:
            continue
        overlaps = iou(boxes[rivals], boxes[leader])
        if len(group := rivals[overlaps > overlap]) >= votes:
            unused[rivals[overlaps > echo]] = False
            groups.append(group)

    merged = np.array([np.average(boxes[group], axis=0, weights=scores[group] + 1e-9) for group in groups], np.float32)
    agreed = np.array([np.sort(scores[group])[-VOTERS:].sum() / VOTERS for group in groups], np.float32)
    best = np.argsort(-agreed, kind="stable")
    return merged.reshape(-1, 4)[best], agreed[best], labels[[group[0] for group in groups]][best]
