"""PASCAL VOC average precision: VOC07 takes eleven points of the curve, and VOC12 its whole area."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from ssod_jax.evaluation.metrics.matching import Matches, ranking

ELEVEN_RECALLS = np.arange(11) / 10


@dataclass(frozen=True, eq=False)
class Curve:
    """A point at each hit. Leading axes hold several curves."""

    recall: Float[np.ndarray, "... hits"]
    precision: Float[np.ndarray, "... hits"]
    """The best at this recall or any higher one."""

    @classmethod
    def of(
        cls, hits: Float[np.ndarray, "... hits"], false: Float[np.ndarray, "... hits"], objects: np.ndarray | int
    ) -> "Curve":
        """`hits` and `false` are running totals."""
        precision = hits / np.maximum(hits + false, 1)
        return cls(hits / np.maximum(objects, 1), np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1])

    @property
    def voc07(self) -> Float[np.ndarray, "..."]:
        points = [self.precision.max(axis=-1, where=self.recall >= least, initial=0) for least in ELEVEN_RECALLS]
        return np.mean(points, axis=0)

    @property
    def voc12(self) -> Float[np.ndarray, "..."]:
        return (np.diff(self.recall, prepend=0) * self.precision).sum(axis=-1)


def by_class(matches: Matches) -> Iterator[tuple[int, Int[np.ndarray, " objects"], Int[np.ndarray, " counted"]]]:
    """Each class that has objects to find: its label, those objects' images, and its detections' rows, best first."""
    truth, labels = matches.truth[~matches.truth.ignored], matches.found.labels[matches.counted]
    # NumPy's stable sort of short integers takes linear time.
    order = np.argsort(labels.astype(np.min_scalar_type(labels.max(initial=0))), kind="stable")
    counts = np.bincount(labels, minlength=truth.labels.max(initial=0) + 1)
    grouped = np.split(matches.counted[order], np.cumsum(counts))
    for label in np.unique(truth.labels):
        rows = grouped[label]
        yield int(label), truth.images[truth.labels == label], rows[ranking(matches.found.scores[rows])]


def curves(matches: Matches) -> dict[int, Curve]:
    """By label. A class with no object to find has no curve, and so no part in a mean."""
    result = {}
    for label, objects, rows in by_class(matches):
        places = np.flatnonzero(matches.hit[rows])
        hits = np.arange(1, len(places) + 1)
        result[label] = Curve.of(hits, places + 1 - hits, len(objects))
    return result


def voc_metrics(by_label: dict[int, Curve]) -> dict[str, float]:
    classes = max(len(by_label), 1)
    return {
        "voc07_map": float(sum(curve.voc07 for curve in by_label.values()) / classes),
        "voc12_map": float(sum(curve.voc12 for curve in by_label.values()) / classes),
    }
