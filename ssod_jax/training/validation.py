"""Scoring the weights on validation data during a run."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Event

import cv2
import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jaxtyping import Array, Float

from ssod_jax.backend.compiling import jit
from ssod_jax.backend.devices import Layout, from_all_hosts, stop_together
from ssod_jax.data.pipeline import Batches
from ssod_jax.data.splits import spread
from ssod_jax.detectors.base import Detector, Variables
from ssod_jax.detectors.forward import CompiledNetwork
from ssod_jax.evaluation.scoring import choose_threshold, headline, split_metrics
from ssod_jax.inference.detections import Detections
from ssod_jax.inference.drawing import draw_boxes
from ssod_jax.inference.predictor import Predictor
from ssod_jax.types import Batch, Example, Image

LOSS_BATCHES = 4
LEAST_IMAGES, TIMED_SHARE = 2, 0.04


@dataclass(frozen=True)
class Validated:
    """One validation of the weights after `step` steps."""

    step: int
    metric: str
    """Which of the `scores` ranks checkpoints."""
    scores: dict[str, float]
    class_scores: dict[str, float]
    """The metric, or else VOC's AP, for each class that has objects."""
    threshold: float
    examples: Sequence[Example]
    detections: Sequence[Detections]
    """For each example, all that was found, however weak."""
    preview: bool = False
    """Whether a timed run had time for only some of the images. A preview never chooses the best checkpoint."""

    @property
    def score(self) -> float:
        return self.scores[self.metric]

    def pictures(self, count: int = 4, side: int = 640) -> list[Image]:
        """A few of the images, at most `side` pixels long, with what was found above the threshold."""
        pictures = []
        for index in np.unique(np.linspace(0, len(self.examples) - 1, count).astype(int)):
            image, found = self.examples[index].image.read(), self.detections[index].above(self.threshold)
            scale = min(side / max(image.shape[:2]), 1)
            size = [max(round(length * scale), 1) for length in image.shape[1::-1]]
            image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
            pictures.append(draw_boxes(image, found.boxes * scale, found.labels, found.classes, found.scores))
        return pictures


def detect_on_all_hosts(
    predictor: Predictor, examples: Sequence[Example], stop: Event | None = None
) -> list[Detections]:
    """Each host takes every nth image, and all get the whole result. If one is asked to `stop`, all raise `Stopped`."""
    hosts, spec, stop = jax.process_count(), predictor.spec, stop or Event()
    own = (examples[i].image for i in range(jax.process_index(), len(examples), hosts) if not stop.is_set())
    found = list(predictor.stream(own, threshold=0))
    stop_together(stop)
    if hosts == 1:
        return found
    rows = np.full((-(-len(examples) // hosts), spec.max_detections, 6), -1, np.float32)
    for row, one in zip(rows, found, strict=False):
        row[: len(one)] = np.column_stack([one.boxes, one.scores, one.labels])
    gathered = from_all_hosts(rows).swapaxes(0, 1).reshape(-1, *rows.shape[1:])[: len(examples)]
    unpadded = (row[row[:, 5] >= 0] for row in gathered)
    return [Detections(row[:, :4], row[:, 4], row[:, 5].astype(int), spec.classes) for row in unpadded]


def _loss(detector: Detector, weights: Variables, batch: Batch) -> Float[Array, ""]:
    terms = detector.loss(detector.module.apply(weights, batch["image"], train=False), batch)
    return jnp.asarray(sum(terms.values()))


class Validation:
    def __init__(
        self, detector: Detector, examples: Sequence[Example], limit: int, batch_size: int, layout: Layout
    ) -> None:
        """Uses at most `limit` images, evenly spread through `examples`; 0 means all."""
        self.examples = spread(examples, limit or len(examples))
        self.spec, self.network = detector.spec, CompiledNetwork(detector)
        sampler = detector.sampler(self.examples, augment=False)
        batches = Batches(sampler, batch_size, 0, jax.process_index(), jax.process_count())
        count = min(LOSS_BATCHES, -(-len(sampler) // batch_size))
        self.batches = [layout.shard(batches.at(step), batches.ragged) for step in range(count)]
        self.loss = jit(_loss, detector)

    def __call__(self, step: int, weights: Variables, share: float = 1.0, stop: Event | None = None) -> Validated:
        """On this `share` of the images."""
        predictor = self.network.predictor(weights, self.spec)
        examples = self._part(share, predictor)
        found = detect_on_all_hosts(predictor, examples, stop)
        threshold = float(choose_threshold(examples, found, self.spec))
        metrics = split_metrics(examples, found, msgspec.structs.replace(self.spec, threshold=threshold))
        scores = headline(metrics, self.spec)
        batches = self.batches[: max(len(self.batches) * len(examples) // len(self.examples), 1)]
        scores["loss"] = float(np.mean([self.loss(weights, batch) for batch in batches]))
        by_class = metrics.by_class.get(self.spec.metric) or metrics.by_class.get("voc12_map", {})
        preview = len(examples) < len(self.examples)
        return Validated(step, self.spec.metric, scores, by_class, threshold, examples, found, preview)

    def estimate_seconds(self, weights: Variables) -> tuple[float, float]:
        """For all the images, and for the smallest preview. It compiles on one batch, and then times a few."""
        predictor = self.network.predictor(weights, self.spec)
        for share in 0, TIMED_SHARE:
            part, started = self._part(share, predictor), time.monotonic()
            detect_on_all_hosts(predictor, part)
            detected = time.monotonic()
            self.loss(weights, self.batches[0]).block_until_ready()
        image, loss = (detected - started) / len(part), time.monotonic() - detected
        return image * len(self.examples) + loss * len(self.batches), image * len(self._part(0, predictor)) + loss

    def _part(self, share: float, predictor: Predictor) -> Sequence[Example]:
        """Whole batches on each host, since a short one takes as long."""
        rows = max(predictor.batch_size, LEAST_IMAGES) * jax.process_count()
        count = max(int(share * len(self.examples) / rows), 1) * rows
        return self.examples if share == 1 else spread(self.examples, count)
