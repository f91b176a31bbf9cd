"""Choosing one score threshold for all classes, and what a user gets at it."""

import numpy as np
from jaxtyping import Float

from ssod_jax.evaluation.metrics.matching import Matches, ranking


def threshold_metrics(matches: Matches, threshold: float) -> dict[str, float]:
    """`false_share` is false detections over hits and false detections together: one less the precision."""
    shown = matches.found.scores >= threshold
    hits, false, objects = (
        int(np.sum(m)) for m in (matches.hit & shown, matches.false & shown, ~matches.truth.ignored)
    )
    return {
        "precision": hits / max(hits + false, 1),
        "recall": hits / max(objects, 1),
        "false_share": false / max(hits + false, 1),
        "f1": 2 * hits / max(hits + false + objects, 1),
    }


def class_threshold_metrics(
    matches: Matches, threshold: float, classes: int
) -> dict[str, Float[np.ndarray, " classes"]]:
    """By label. NaN for the precision of a class with no detection, and the recall of one with no object."""
    shown, truth = matches.above(threshold), matches.truth
    labels = shown.found.labels[shown.hit], shown.found.labels[shown.false], truth.labels[~truth.ignored]
    hits, false, objects = (np.bincount(each, minlength=classes) for each in labels)
    with np.errstate(invalid="ignore"):
        return {"precision": hits / (hits + false), "recall": hits / objects}


def best_threshold(matches: Matches, false_share: float | None = None) -> float | None:
    """The threshold with the best F1, or the lowest that keeps to `false_share`. None if nothing was found.

    The share counts one false detection more than was seen (as in Barber and Candès, 2015). Without that, stopping
    just short of the next false detection would leave new images over the limit on average. If no threshold keeps to
    `false_share`, it is the lowest of those that come nearest.
    """
    if not matches.hit.any():
        return None
    ranked = matches.counted[ranking(matches.found.scores[matches.counted])]
    scores = matches.found.scores[ranked]
    cuts = np.flatnonzero(np.diff(scores, append=-np.inf))  # No threshold can part equal scores.
    hits, shown = np.cumsum(matches.hit[ranked])[cuts], cuts + 1
    if false_share is None:
        cut = cuts[np.argmax(hits / (shown + np.sum(~matches.truth.ignored)))]
    else:
        shares = (shown - hits + 1) / shown
        cut = cuts[shares <= max(false_share, shares.min())][-1]
    # Half way to the next score, so that rounding on another device moves no detection across it.
    return float(scores[cut : cut + 2].mean())
