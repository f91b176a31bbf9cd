"""Scores for a task in which each image has one class."""

import numpy as np
from jaxtyping import Int

from ssod_jax.evaluation.metrics.matching import ranking
from ssod_jax.evaluation.metrics.tables import DetectionTable, GroundTruth


def answers(truth: GroundTruth, found: DetectionTable) -> Int[np.ndarray, " n"]:
    """For each row of `truth`, the label of its image's best detection, or -1 if it has none."""
    ranked = found[ranking(found.scores)]
    answered, best = np.unique(ranked.images, return_index=True)
    labels = np.full(max(truth.images.max(initial=0), answered.max(initial=0)) + 1, -1)
    labels[answered] = ranked.labels[best]
    return labels[truth.images]
