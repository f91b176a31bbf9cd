"""Whether an exported network computes what the JAX one does. All candidates count, so no threshold hides a fault."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ssod_jax.boxes import sizes
from ssod_jax.errors import UserError
from ssod_jax.inference.inputs import Candidates
from ssod_jax.inference.predictor import Predictor
from ssod_jax.types import Image


class Disagreement(NamedTuple):
    score: float
    box: float
    """Of an edge, as a share of the box's longer side."""


LEAST_SIDE = 16
"""In pixels. Against a box of a pixel or two, any rounding would look large."""
FLOAT_LIMIT = Disagreement(score=1e-3, box=2e-3)
"""For the worst candidate."""
INT8_LIMIT = Disagreement(score=0.2, box=0.25)
"""For the mean over candidates, weighted towards the sure ones. It catches a ruined network, not a slight loss."""


def all_candidates(predictor: Predictor, images: Iterable[Image]) -> Candidates:
    found = [predictor.candidates([predictor.spec.input.prepare(image)])[0] for image in images]
    return {name: np.concatenate([one[name] for one in found]) for name in ("boxes", "scores")}


def difference_between(expected: Candidates, found: Candidates, *, int8: bool) -> Disagreement:
    if any(found[name].shape != expected[name].shape for name in expected):
        raise UserError("The exported network's outputs have other shapes than in JAX, so nothing was written.")
    side = np.abs(sizes(expected["boxes"])).max(axis=1).clip(min=LEAST_SIDE)
    gaps: Sequence[np.ndarray] = (
        np.abs(found["scores"] - expected["scores"]).max(axis=1),
        np.abs(found["boxes"] - expected["boxes"]).max(axis=1) / side,
    )
    weights = np.maximum(found["scores"], expected["scores"]).max(axis=1) ** 2 + 1e-12
    return Disagreement(*(float(np.average(gap, weights=weights) if int8 else gap.max()) for gap in gaps))


def check_agreement(expected: Candidates, found: Candidates, *, int8: bool) -> Disagreement:
    difference, limit = difference_between(expected, found, int8=int8), INT8_LIMIT if int8 else FLOAT_LIMIT
    if not (difference.score <= limit.score and difference.box <= limit.box):  # NaN fails too.
        raise UserError(
            f"The {'int8' if int8 else 'exported'} network differs from JAX by {difference.score:.2g} in score and "
            f"{difference.box:.2g} of a box. The limits are {limit.score:g} and {limit.box:g}, so nothing was written."
        )
    return difference
