"""Every score of one set of detections on one split. Each is computed when first asked for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int

from ssod_jax.metrics.coco import COCO_LIMIT, CocoScores, coco_scores
from ssod_jax.metrics.matching import Matches, match
from ssod_jax.metrics.recognition import answers
from ssod_jax.metrics.tables import Found, Truth
from ssod_jax.metrics.thresholds import threshold_figures
from ssod_jax.metrics.voc import Curve, curves, voc_figures
from ssod_jax.types import Task


@dataclass(frozen=True)
class Scored:
    truth: Truth
    found: Found
    classes: tuple[str, ...]
    images: int
    limit: int = COCO_LIMIT
    """The most detections of one class in one image that COCO's figures count."""
    threshold: float | None = None
    """Adds the figures at this score. It has no effect on the others."""

    @cached_property
    def objects(self) -> Int[np.ndarray, " classes"]:
        """How many of each class there are to find."""
        return np.bincount(self.truth.labels[~self.truth.ignored], minlength=len(self.classes))


class DetectionSheet(Scored):
    @cached_property
    def matches(self) -> Matches:
        return match(self.truth, self.found)

    @cached_property
    def curves(self) -> dict[int, Curve]:
        return curves(self.matches)

    @cached_property
    def coco(self) -> CocoScores:
        return coco_scores(self.truth, self.found, self.limit)

    @cached_property
    def figures(self) -> dict[str, float | None]:
        at_threshold = {} if self.threshold is None else threshold_figures(self.matches, self.threshold)
        return {**voc_figures(self.curves), **self.coco.figures, **at_threshold}

    @cached_property
    def by_class(self) -> dict[str, dict[str, float]]:
        """By figure and then by class name, for the classes that have objects."""
        by_label: dict[str, Any] = {
            "voc07_map": {label: curve.voc07 for label, curve in self.curves.items()},
            "voc12_map": {label: curve.voc12 for label, curve in self.curves.items()},
            **self.coco.by_label,
        }
        return {key: {self.classes[label]: float(aps[label]) for label in self.curves} for key, aps in by_label.items()}

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        from ssod_jax.metrics.intervals import map_intervals  # It imports SciPy, which training can do without.

        return map_intervals(self.matches, self.images)


class RecognitionSheet(Scored):
    @cached_property
    def answers(self) -> Int[np.ndarray, " n"]:
        return answers(self.truth, self.found)

    @cached_property
    def figures(self) -> dict[str, float | None]:
        return {"accuracy": float(np.sum(self.answers == self.truth.labels) / max(len(self.truth), 1))}

    @cached_property
    def by_class(self) -> dict[str, dict[str, float]]:
        right, labels = self.answers == self.truth.labels, self.truth.labels
        return {"accuracy": {self.classes[label]: float(right[labels == label].mean()) for label in np.unique(labels)}}

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        from ssod_jax.metrics.intervals import share_interval

        return {"accuracy": share_interval(self.figures["accuracy"] or 0.0, len(self.truth))}


Sheet = DetectionSheet | RecognitionSheet
SHEETS: dict[Task, type[Sheet]] = {"detection": DetectionSheet, "recognition": RecognitionSheet}
