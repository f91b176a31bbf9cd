"""The quick scores that training and sweeps ask for. Examples and detections share the spec's classes."""

from collections.abc import Sequence

from ssod_jax.evaluation.metrics.coco import COCO_LIMIT
from ssod_jax.evaluation.metrics.matching import match
from ssod_jax.evaluation.metrics.tables import DetectionTable, GroundTruth
from ssod_jax.evaluation.metrics.thresholds import best_threshold
from ssod_jax.evaluation.scores import METRICS_BY_TASK, SplitMetrics
from ssod_jax.inference.detections import Detections
from ssod_jax.inference.predictor import Predictor
from ssod_jax.inference.spec import ModelSpec
from ssod_jax.types import Example

HEADLINE = ("accuracy", "voc07_map", "voc12_map", "coco_ap", "coco_ap50", "coco_ap75")
AT_THRESHOLD = ("recall", "false_share")


def detect(predictor: Predictor, examples: Sequence[Example]) -> list[Detections]:
    """Everything found in each image, however weak, since AP is the area under all thresholds."""
    return list(predictor.stream((example.image for example in examples), threshold=0))


def score(predictor: Predictor, examples: Sequence[Example]) -> dict[str, float]:
    """The headline metrics of a predictor on labelled examples, as validation logs them."""
    return headline_metrics(examples, detect(predictor, examples), predictor.spec)


def model_metrics(
    truth: GroundTruth, found: DetectionTable, classes: tuple[str, ...], images: int, spec: ModelSpec
) -> SplitMetrics:
    """Scores by a model's own rules. COCO's limit is raised to the model's, so that it cuts nothing."""
    limit = max(spec.max_detections, COCO_LIMIT)
    return METRICS_BY_TASK[spec.task](truth, found, classes, images, limit, spec.threshold)


def split_metrics(examples: Sequence[Example], detections: Sequence[Detections], spec: ModelSpec) -> SplitMetrics:
    truth = GroundTruth.of(examples, spec.object_sizes)
    return model_metrics(truth, DetectionTable.of(detections), spec.classes, len(examples), spec)


def headline_metrics(
    examples: Sequence[Example], detections: Sequence[Detections], spec: ModelSpec
) -> dict[str, float]:
    return headline(split_metrics(examples, detections, spec), spec)


def headline(metrics: SplitMetrics, spec: ModelSpec) -> dict[str, float]:
    """Accuracy, or VOC's and COCO's APs. Where a false share is the aim, also that and the recall."""
    wanted = HEADLINE if spec.false_share is None else HEADLINE + AT_THRESHOLD
    return {key: value or 0.0 for key, value in metrics.figures.items() if key in wanted}


def choose_threshold(examples: Sequence[Example], detections: Sequence[Detections], spec: ModelSpec) -> float:
    """The best-F1 threshold, or the lowest that keeps to the spec's false share."""
    if spec.task == "recognition":
        return 0.0  # Every image has an answer.
    matches = match(GroundTruth.of(examples, spec.object_sizes), DetectionTable.of(detections))
    chosen = best_threshold(matches, spec.false_share)
    return spec.threshold if chosen is None else chosen
