"""COCO's twelve figures for boxes, computed by hotcoco."""

from dataclasses import dataclass

import hotcoco
import numpy as np
from jaxtyping import Float

from ssod_jax.boxes import sizes
from ssod_jax.evaluation.metrics.tables import DetectionTable, GroundTruth
from ssod_jax.types import Boxes

COCO_LIMIT = 100
"""How many detections of one class in one image COCO's protocol scores."""

SIZE_NAMES = ("small", "medium", "large")
AT_50, AT_75 = 0, 5
"""Places among the IoU thresholds 0.50, 0.55, ... 0.95."""


@dataclass(frozen=True)
class CocoScores:
    metrics: dict[str, float | None]
    """In COCO's order. None where no object has that size."""
    by_label: dict[str, Float[np.ndarray, " classes"]]
    """AP and AP50 by class, or -1 for a class without objects."""


def to_xywh(boxes: Boxes) -> Float[np.ndarray, "n 4"]:
    """Rounding undoes the error of adding a size to a corner, which could move an IoU across a threshold."""
    return np.hstack([boxes[:, :2], sizes(boxes).round(10)])


def _mean(values: np.ndarray) -> float | None:
    """COCO marks what has no objects with -1."""
    defined = values[values > -1]
    return float(defined.mean()) if defined.size else None


def coco_scores(truth: GroundTruth, found: DetectionTable, limit: int = COCO_LIMIT) -> CocoScores:
    """Ignored objects count as crowds. Equal scores in different images rank by the images' order."""
    images = max(truth.images.max(initial=0), found.images.max(initial=0)) + 1
    classes = max(truth.labels.max(initial=0), found.labels.max(initial=0)) + 1
    objects = hotcoco.COCO.from_arrays(
        [{"id": image} for image in range(images)],
        [{"id": label, "name": str(label)} for label in range(classes)],
        truth.images,
        truth.labels,
        to_xywh(truth.boxes),
        area=truth.areas,
        iscrowd=truth.ignored,
    )
    results = objects.load_res(np.column_stack([found.images, to_xywh(found.boxes), found.scores, found.labels]))
    evaluation = hotcoco.COCOeval(objects, results, "bbox")
    evaluation.params.max_dets = limits = [1, 10, limit]
    evaluation.evaluate()
    evaluation.accumulate()
    tables = evaluation.eval
    assert tables is not None
    precision: Float[np.ndarray, "iou recall classes size"] = np.asarray(tables["precision"])[..., -1]
    recall: Float[np.ndarray, "iou classes size limit"] = np.asarray(tables["recall"])
    metrics = {
        "coco_ap": _mean(precision[..., 0]),
        "coco_ap50": _mean(precision[AT_50, ..., 0]),
        "coco_ap75": _mean(precision[AT_75, ..., 0]),
        **{f"coco_ap_{name}": _mean(precision[..., size]) for size, name in enumerate(SIZE_NAMES, 1)},
        **{f"coco_ar{most}": _mean(recall[..., 0, place]) for place, most in enumerate(limits)},
        **{f"coco_ar_{name}": _mean(recall[..., size, -1]) for size, name in enumerate(SIZE_NAMES, 1)},
    }
    by_label = {"coco_ap": precision[..., 0].mean(axis=(0, 1)), "coco_ap50": precision[AT_50, ..., 0].mean(axis=0)}
    return CocoScores(metrics, by_label)
