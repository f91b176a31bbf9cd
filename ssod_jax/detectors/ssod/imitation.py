"""The loss by which a student follows its teacher's levels (PKD, Cao et al., 2022)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from ssod_jax.detectors.ssod.heads.base import Level


def imitation_loss(levels: list[Level], taught: list[Level]) -> Float[Array, ""]:
    """One less the correlation of each channel with the teacher's, so that their scales need not agree."""

    def standardised(level: Level) -> Level:
        return nn.standardize(level.astype(jnp.float32), axis=(0, 1, 2))

    gaps = [standardised(own) - standardised(theirs) for own, theirs in zip(levels, taught, strict=True)]
    return jnp.stack([jnp.square(gap).mean() / 2 for gap in gaps]).mean()
