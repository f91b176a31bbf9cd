"""Whether an exported network computes what the JAX one does. All candidates count, so no threshold hides a fault."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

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


def all_candidates(predictor: Predictor, images: Iterable[Image]) -> list[Candidates]:
    """From one call of the network on each image."""
    calls = (predictor.forward(predictor.spec.input.one_call(image)[None]) for image in images)
    return [{name: np.asarray(found[name])[0] for name in ("boxes", "scores")} for found in calls]


def _gaps(expected: Candidates, found: Candidates, ranked: bool) -> Float[np.ndarray, "3 n"]:
    """Each candidate's difference in score and in box, and its greater score.

    Rounding may reorder a ranked list, and change its tail. So each of its better half is compared with the nearest.
    """
    if any(found[name].shape != expected[name].shape for name in expected):
        raise UserError("The exported network's outputs have other shapes than in JAX, so nothing was written.")
    if ranked:
        expected = {name: values[: (len(values) + 1) // 2, None] for name, values in expected.items()}
    side = np.abs(sizes(expected["boxes"])).max(axis=-1).clip(min=LEAST_SIDE)
    gaps = np.stack(
        [
            np.abs(found["scores"] - expected["scores"]).max(axis=-1),
            np.abs(found["boxes"] - expected["boxes"]).max(axis=-1) / side,
            np.maximum(found["scores"], expected["scores"]).max(axis=-1),
        ]
    )
    return gaps[:, np.arange(len(side)), gaps[:2].sum(axis=0).argmin(axis=1)] if ranked else gaps


def difference_between(
    expected: Sequence[Candidates], found: Sequence[Candidates], *, int8: bool, ranked: bool = False
) -> Disagreement:
    *gaps, scores = np.hstack([_gaps(*pair, ranked) for pair in zip(expected, found, strict=True)])
    return Disagreement(*(float(np.average(gap, weights=scores**2 + 1e-12) if int8 else gap.max()) for gap in gaps))


def check_agreement(
    expected: Sequence[Candidates], found: Sequence[Candidates], *, int8: bool, ranked: bool = False
) -> Disagreement:
    difference = difference_between(expected, found, int8=int8, ranked=ranked)
    limit = INT8_LIMIT if int8 else FLOAT_LIMIT
    if not (difference.score <= limit.score and difference.box <= limit.box):  # NaN fails too.
        raise UserError(
            f"The {'int8' if int8 else 'exported'} network differs from JAX by {difference.score:.2g} in score and "
            f"{difference.box:.2g} of a box. The limits are {limit.score:g} and {limit.box:g}, so nothing was written."
        )
    return difference
