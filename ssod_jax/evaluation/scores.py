"""Every score of one set of detections on one split. Each is computed when first asked for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int

from ssod_jax.evaluation.metrics.coco import COCO_LIMIT, CocoScores, coco_scores
from ssod_jax.evaluation.metrics.confusion import answers
from ssod_jax.evaluation.metrics.matching import Matches, match
from ssod_jax.evaluation.metrics.tables import DetectionTable, GroundTruth
from ssod_jax.evaluation.metrics.thresholds import class_threshold_metrics, threshold_metrics
from ssod_jax.evaluation.metrics.voc import Curve, curves, voc_metrics
from ssod_jax.types import Task


@dataclass(frozen=True)
class _Metrics:
    truth: GroundTruth
    found: DetectionTable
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


class DetectionMetrics(_Metrics):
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
        at_threshold = {} if self.threshold is None else threshold_metrics(self.matches, self.threshold)
        return {**voc_metrics(self.curves), **self.coco.metrics, **at_threshold}

    @cached_property
    def by_class(self) -> dict[str, dict[str, float]]:
        """By metric and then by class name, for the classes that have objects."""
        by_label: dict[str, Any] = {
            "voc07_map": {label: curve.voc07 for label, curve in self.curves.items()},
            "voc12_map": {label: curve.voc12 for label, curve in self.curves.items()},
            **self.coco.by_label,
        }
        if self.threshold is not None:
            by_label |= class_threshold_metrics(self.matches, self.threshold, len(self.classes))
        return {
            key: {self.classes[label]: float(values[label]) for label in self.curves if not np.isnan(values[label])}
            for key, values in by_label.items()
        }

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        # It imports SciPy, which training can do without.
        from ssod_jax.evaluation.metrics.intervals import map_intervals

        return map_intervals(self.matches, self.images)


class RecognitionMetrics(_Metrics):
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
        from ssod_jax.evaluation.metrics.intervals import share_interval

        return {"accuracy": share_interval(self.figures["accuracy"] or 0.0, len(self.truth))}


SplitMetrics = DetectionMetrics | RecognitionMetrics
METRICS_BY_TASK: dict[Task, type[SplitMetrics]] = {"detection": DetectionMetrics, "recognition": RecognitionMetrics}
