"""Pairing detections with objects by the PASCAL VOC rule."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from ssod_jax.boxes import TINY, area, intersection, iou
from ssod_jax.evaluation.metrics.tables import Columns, DetectionTable, GroundTruth
from ssod_jax.types import Boxes

MATCH_IOU = 0.5
BLOCK = 2**14
"""Rows matched at once: few enough to stay in the processor's cache."""


def covered(a: Boxes, b: Boxes) -> Float[np.ndarray, " n"]:
    """The share of `a` that lies in `b`."""
    return intersection(a, b) / np.maximum(area(a), TINY)


def nearest(
    queries: Columns,
    targets: Columns,
    *,
    same_class: bool,
    measure: Callable[[Boxes, Boxes], np.ndarray] = iou,
    skip_self: bool = False,
) -> tuple[Int[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """For each query, the row of the target in its image that it overlaps most (-1 if none), and by how much."""
    best, most = np.full(len(queries), -1), np.zeros(len(queries))
    if not len(queries) or not len(targets):
        return best, most
    classes = max(queries.labels.max(), targets.labels.max()) + 1

    def keys_of(table: Columns, rows: slice) -> Int[np.ndarray, " rows"]:
        return table.images[rows] * classes + table.labels[rows] * same_class

    order = np.argsort(keys := keys_of(targets, slice(None)), kind="stable")
    keys = np.append(keys[order], np.iinfo(int).max)
    for first in range(0, len(queries), BLOCK):
        wanted = keys_of(queries, slice(first, first + BLOCK))
        rows, places = first + np.arange(len(wanted)), np.searchsorted(keys, wanted)
        # Every query meets its first target, then its second, and so on, which keeps memory linear in dense scenes.
        while (remain := keys[places] == wanted).any():
            rows, places, wanted = rows[remain], places[remain], wanted[remain]
            met = order[places]
            overlap = measure(queries.boxes.take(rows, axis=0), targets.boxes.take(met, axis=0))
            better = overlap > most[rows]
            if skip_self:
                better &= met != rows
            best[rows[better]], most[rows[better]] = met[better], overlap[better]
            places += 1
    return best, most


def ranking(scores: Float[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """Best first, and equal scores in their given order. Several times quicker than a stable `argsort`."""
    order = np.argsort(-scores)
    ranked = scores[order]
    tie_group = np.cumsum(np.diff(ranked, prepend=ranked[:1]) != 0)
    return np.sort(tie_group * len(order) + order) % max(len(order), 1)


@dataclass(frozen=True, eq=False)
class Matches:
    """What became of each detection. One that is neither a hit nor false fell on an ignored object."""

    truth: GroundTruth
    found: DetectionTable
    objects: Int[np.ndarray, " n"]
    """The row in `truth` that each detection overlaps enough, or -1."""
    hit: Bool[np.ndarray, " n"]
    false: Bool[np.ndarray, " n"]

    @cached_property
    def counted(self) -> Int[np.ndarray, " counted"]:
        """The rows of the hits and the false detections."""
        return np.flatnonzero(self.hit | self.false)

    @property
    def recalled(self) -> Bool[np.ndarray, " objects"]:
        return np.bincount(self.objects[self.hit], minlength=len(self.truth)) > 0

    def above(self, threshold: float) -> "Matches":
        """A detection's fate depends only on better ones, so nothing is matched again."""
        keep = self.found.scores >= threshold
        return Matches(self.truth, self.found[keep], self.objects[keep], self.hit[keep], self.false[keep])


def match(truth: GroundTruth, found: DetectionTable, least_iou: float = MATCH_IOU) -> Matches:
    """Each detection claims the object of its class that it overlaps most, and the best claim on an object is a hit.

    VOC has no crowds. As in COCO, a detection that would be false is excused if it lies within a crowd of its class.
    """
    single = np.flatnonzero(~truth.crowd)
    best, overlap = nearest(found, truth[single], same_class=True)
    claims = np.flatnonzero((overlap >= least_iou) & (best >= 0))
    objects = np.full(len(found), -1)
    objects[claims] = single[best[claims]]

    hit, false = np.zeros(len(found), bool), np.ones(len(found), bool)
    on_ignored = truth.ignored[objects[claims]]
    false[claims[on_ignored]] = False
    claims = claims[~on_ignored]
    top, first = np.full(len(truth), -np.inf), np.full(len(truth), len(found))
    np.maximum.at(top, objects[claims], found.scores[claims])
    claims = claims[found.scores[claims] == top[objects[claims]]]
    np.minimum.at(first, objects[claims], claims)
    hit[first[first < len(found)]] = True
    in_crowd = nearest(found, truth[truth.crowd], same_class=True, measure=covered)[1] >= least_iou
    return Matches(truth, found, objects, hit, false & ~hit & ~in_crowd)
