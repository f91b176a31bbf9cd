"""Why detections are false, and which objects go unfound. Pass the matches above the threshold of interest."""

from enum import IntEnum

import numpy as np
from jaxtyping import Bool, Int

from ssod_jax.evaluation.metrics.confusion import count_pairs
from ssod_jax.evaluation.metrics.matching import MATCH_IOU, Matches, nearest, ranking
from ssod_jax.evaluation.metrics.tables import GroundTruth

NEAR_IOU = 0.1
"""Below this, a detection has nothing to do with an object."""
OVERLAPPING_IOU = 0.3
SMALL_SIDE, LARGE_SIDE = 32, 96
"""COCO's limits, as the sides of squares of the same area."""


class Mistake(IntEnum):
    WRONG_CLASS = 0
    POOR_BOX = 1
    DUPLICATE = 2
    BACKGROUND = 3
    MISSED = 4


def explain_false(matches: Matches) -> tuple[Int[np.ndarray, " false"], Int[np.ndarray, " false"]]:
    """Each false detection's `Mistake`, and for a wrong class or a poor box the object that it points at, or -1."""
    truth, false = matches.truth, matches.found[matches.false]
    own, own_overlap = nearest(false, truth, same_class=True)
    other, other_overlap = nearest(false, truth, same_class=False)
    duplicate, wrong, poor = matches.objects[matches.false] >= 0, other_overlap >= MATCH_IOU, own_overlap >= NEAR_IOU
    causes = [Mistake.DUPLICATE, Mistake.WRONG_CLASS, Mistake.POOR_BOX]
    kinds = np.select([duplicate, wrong, poor], causes, Mistake.BACKGROUND)
    return kinds, np.select([kinds == Mistake.WRONG_CLASS, kinds == Mistake.POOR_BOX], [other, own], -1)


def count_mistakes(matches: Matches, images: int) -> Int[np.ndarray, "images mistakes"]:
    """Each false detection counts once. An object that a wrong class or a poor box points at is not also missed."""
    truth, (kinds, objects) = matches.truth, explain_false(matches)
    missed = ~truth.ignored & ~matches.recalled
    missed[objects[objects >= 0]] = False
    counts = np.zeros((images, len(Mistake)), int)
    np.add.at(counts, (matches.found.images[matches.false], kinds), 1)
    np.add.at(counts, (truth.images[missed], Mistake.MISSED), 1)
    return counts


def confusion(matches: Matches, classes: int) -> Int[np.ndarray, "true predicted"]:
    """The last row holds the false detections on no free object, and the last column the objects without a detection.

    The diagonal holds the hits. An object without a hit goes to the best `WRONG_CLASS` detection that lies on it.
    """
    truth, false = matches.truth, matches.found[matches.false]
    order = ranking(false.scores)
    false, wrong = false[order], explain_false(matches)[0][order] == Mistake.WRONG_CLASS
    predicted = np.where(matches.recalled, truth.labels, classes)
    free = np.flatnonzero(~truth.ignored & ~matches.recalled)
    best, overlap = nearest(false, truth[free], same_class=False)
    claims = np.flatnonzero(wrong & (overlap >= MATCH_IOU))
    claims = claims[truth.labels[free[best[claims]]] != false.labels[claims]]
    claims = claims[np.unique(best[claims], return_index=True)[1]]
    predicted[free[best[claims]]] = false.labels[claims]
    counts = count_pairs(truth.labels[~truth.ignored], predicted[~truth.ignored], classes + 1)
    counts[classes] = np.bincount(np.delete(false.labels, claims), minlength=classes + 1)
    return counts


def object_groups(truth: GroundTruth) -> dict[str, Bool[np.ndarray, " objects"]]:
    """The objects to find, by their size, and by whether another object's box overlaps theirs."""
    others = truth[~truth.crowd]
    overlapping = np.zeros(len(truth), bool)
    overlapping[~truth.crowd] = nearest(others, others, same_class=False, skip_self=True)[1] >= OVERLAPPING_IOU
    small, large = truth.areas < SMALL_SIDE**2, truth.areas >= LARGE_SIDE**2
    sizes = {"small": small, "medium": ~small & ~large, "large": large}
    groups = sizes | {"overlapping": overlapping, "apart": ~overlapping}
    return {name: members & ~truth.ignored for name, members in groups.items()}


def group_recalls(matches: Matches) -> dict[str, float | None]:
    """None for a group with no objects."""
    recalled, groups = matches.recalled, object_groups(matches.truth)
    return {name: float(recalled[members].mean()) if members.any() else None for name, members in groups.items()}
