"""The segmentation branch (the paper's section 2.3) and its loss."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from ssod_jax.detectors.ssod.heads.base import Level
from ssod_jax.nn.blocks import ConvNorm, relu, upsample
from ssod_jax.nn.conv import Conv
from ssod_jax.nn.kernels.compute import Compute
from ssod_jax.registry import Part
from ssod_jax.types import IGNORE

BACKGROUND_ODDS = 9


class Segmentation(nn.Module):
    classes: int
    width: int
    attention: Part
    compute: Compute

    @nn.compact
    def __call__(self, levels: list[Level], train: bool) -> Float[Array, "b h w classes+1"]:
        """Logits at the finest level's size. The first is the background's."""
        narrowed = [
            Conv(self.width, 1, compute=self.compute, name=f"level{number}")(level)
            for number, level in enumerate(levels)
        ]
        x = jnp.concatenate([upsample(level, levels[0], self.compute) for level in narrowed], axis=-1)
        x = relu(ConvNorm(self.width, 3, 1, self.compute, name="fuse")(x, train), self.compute)
        x, _ = self.attention(compute=self.compute, name="attention")(x, train)
        # Left to learn that most pixels are background, every feature would do that job, and fall silent on objects.
        prior = nn.initializers.constant(jnp.array([math.log(BACKGROUND_ODDS * self.classes)] + [0.0] * self.classes))
        return Conv(self.classes + 1, 1, use_bias=True, bias_init=prior, compute=self.compute, name="classes")(x)


def segmentation_loss(logits: Float[Array, "b h w c"], mask: UInt8[Array, "b h w"]) -> Float[Array, ""]:
    """Eq. 1: the mean cross-entropy over the pixels whose class is known."""
    known = mask != IGNORE
    truth = nn.one_hot(mask, logits.shape[-1])  # All zeros where ignored.
    return -(truth * nn.log_softmax(logits.astype(jnp.float32))).sum() / jnp.maximum(known.sum(), 1)
