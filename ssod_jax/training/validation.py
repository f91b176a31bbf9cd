"""Scoring the weights on validation data during a run."""

import time
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jaxtyping import Array, Float

from ssod_jax.backend.compiling import jit
from ssod_jax.backend.devices import Layout, from_all_hosts
from ssod_jax.data.pipeline import Batches
from ssod_jax.data.splits import spread
from ssod_jax.detectors.base import Detector, Variables
from ssod_jax.detectors.forward import CompiledNetwork
from ssod_jax.evaluation.scoring import choose_threshold, detect, headline_metrics
from ssod_jax.inference.predictor import Predictor
from ssod_jax.types import Batch, Detections, Example

LOSS_BATCHES = 4


def detect_on_all_hosts(predictor: Predictor, examples: Sequence[Example]) -> list[Detections]:
    """Each host takes every nth image, and all get the whole result."""
    hosts, spec = jax.process_count(), predictor.spec
    found = detect(predictor, [examples[i] for i in range(jax.process_index(), len(examples), hosts)])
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
        self.batches = [layout.shard(batches.at(i)) for i in range(min(LOSS_BATCHES, -(-len(sampler) // batch_size)))]
        self.loss = jit(_loss, detector)

    def __call__(self, weights: Variables) -> dict[str, Any]:
        """The "score" that ranks checkpoints, the "threshold" chosen, and all "scores"."""
        found = detect_on_all_hosts(self.network.predictor(weights, self.spec), self.examples)
        threshold = float(choose_threshold(self.examples, found, self.spec))
        scores = headline_metrics(self.examples, found, msgspec.structs.replace(self.spec, threshold=threshold))
        scores["loss"] = float(np.mean([self.loss(weights, batch) for batch in self.batches]))
        return {"score": scores[self.spec.metric], "threshold": threshold, "scores": scores}

    def estimate_seconds(self, weights: Variables) -> float:
        """Compiles, and then times a small part."""
        predictor = self.network.predictor(weights, self.spec)
        part = self.examples[: max(2 * predictor.batch_size, len(self.examples) // 20)]
        for _ in range(2):
            started = time.monotonic()
            detect_on_all_hosts(predictor, part)
            detected = time.monotonic()
            self.loss(weights, self.batches[0]).block_until_ready()
        return (detected - started) * len(self.examples) / len(part) + (time.monotonic() - detected) * len(self.batches)
