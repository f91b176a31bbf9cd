"""The quick scores that training asks for. Examples and detections share the description's classes."""

from collections.abc import Sequence

from ssod_jax.metrics.coco import COCO_LIMIT, coco_scores
from ssod_jax.metrics.matching import match
from ssod_jax.metrics.recognition import accuracy
from ssod_jax.metrics.tables import Found, Truth
from ssod_jax.metrics.thresholds import best_threshold, threshold_figures
from ssod_jax.metrics.voc import curves, voc_figures
from ssod_jax.runtime.description import Description
from ssod_jax.types import Detections, Example


def coco_limit(description: Description) -> int:
    """Large enough that COCO's figures cut nothing which the predictor returns."""
    return max(description.max_detections, COCO_LIMIT)


def figures(
    examples: Sequence[Example], detections: Sequence[Detections], description: Description
) -> dict[str, float]:
    """Accuracy, or VOC's and COCO's APs. Where a false share is the aim, also that and the recall."""
    found = Found.of(detections)
    if description.task == "recognition":
        return {"accuracy": accuracy(Truth.of(examples), found)}
    truth = Truth.of(examples, description.object_sizes)
    matches, coco = match(truth, found), coco_scores(truth, found, coco_limit(description)).figures
    result = voc_figures(curves(matches)) | {key: coco[key] or 0.0 for key in ("coco_ap", "coco_ap50", "coco_ap75")}
    if description.false_share is not None:
        result |= threshold_figures(matches, description.threshold)
    return result


def choose_threshold(examples: Sequence[Example], detections: Sequence[Detections], description: Description) -> float:
    """The best-F1 threshold, or the lowest that keeps to the description's false share."""
    if description.task == "recognition":
        return 0.0  # Every image has an answer.
    matches = match(Truth.of(examples, description.object_sizes), Found.of(detections))
    chosen = best_threshold(matches, description.false_share)
    return description.threshold if chosen is None else chosen
