"""How far a score might move on other images from the same source. Differences between seeds come on top."""

import math
from statistics import NormalDist

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from ssod_jax.evaluation.metrics.matching import Matches
from ssod_jax.evaluation.metrics.voc import Curve, by_class

CONFIDENCE = 0.95
RESAMPLES = 500
AT_ONCE = 50

Interval = tuple[float, float]


def weighted_maps(matches: Matches, counts: Int[np.ndarray, "resamples images"]) -> Float[np.ndarray, "resamples 2"]:
    """VOC07 and VOC12 mAP of the splits that hold each image `counts` times, without matching anything again."""
    total, classes = np.zeros((len(counts), 2)), np.zeros((len(counts), 1))
    parts = [slice(first, first + AT_ONCE) for first in range(0, len(counts), AT_ONCE)]
    all_weights = [np.ascontiguousarray(counts[part].T, np.float32) for part in parts]
    for _, objects, rows in by_class(matches):
        hit, images = matches.hit[rows], matches.found.images[rows]
        # Row i counts, image by image, the false detections that rank between hit i - 1 and hit i.
        starts = np.append(0, np.flatnonzero(hit) - np.arange(hit.sum()))
        owners = images[~hit][: starts[-1]]
        shape = (len(starts) - 1, counts.shape[1])
        between = scipy.sparse.csr_array((np.ones(len(owners), np.float32), owners, starts), shape=shape)
        for part, weights in zip(parts, all_weights, strict=True):
            hits, false = (np.cumsum(w.T, axis=1, dtype=float) for w in (weights[images[hit]], between @ weights))
            wanted = weights[objects].sum(axis=0)[:, None]
            curve = Curve.of(hits, false, wanted)
            total[part] += np.column_stack([curve.voc07, curve.voc12])
            classes[part] += wanted > 0
    return total / np.maximum(classes, 1)


def map_intervals(matches: Matches, images: int) -> dict[str, Interval]:
    """A percentile bootstrap over images. Its seed is fixed, so the same detections give the same interval."""
    random = np.random.default_rng(0)
    draws = (random.integers(images, size=images) for _ in range(RESAMPLES))
    counts = np.stack([np.bincount(drawn, minlength=images).astype(np.uint8) for drawn in draws])
    low, high = np.quantile(weighted_maps(matches, counts), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    return {"voc07_map": (float(low[0]), float(high[0])), "voc12_map": (float(low[1]), float(high[1]))}


def share_interval(share: float, trials: int) -> Interval:
    """Wilson's interval, which holds close to 0 and 1 too."""
    spread = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) ** 2 / trials
    centre, half = share + spread / 2, math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return max((centre - half) / (1 + spread), 0), min((centre + half) / (1 + spread), 1)
