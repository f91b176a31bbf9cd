"""Attention: a Flax module, called as `module(features, train)`, that gives new features and a map to draw, or None."""

import flax.linen as nn
from jaxtyping import Array, Float

from ssod_jax.nn.conv import Conv
from ssod_jax.nn.kernels.compute import PORTABLE, Compute
from ssod_jax.registry import ATTENTION

Features = Float[Array, "b h w c"]


@ATTENTION.register("spatial")
class SpatialAttention(nn.Module):
    """`(1 + M) · F`, where `M` is a sigmoid map over positions. It can stress features but never erase them."""

    compute: Compute = PORTABLE

    @nn.compact
    def __call__(self, features: Features, train: bool) -> tuple[Features, Float[Array, "b h w"]]:
        score = Conv(1, 1, use_bias=True, kernel_init=nn.initializers.zeros, compute=self.compute, name="score")
        weight = nn.sigmoid(score(features))
        return (1 + weight) * features, weight[..., 0]


@ATTENTION.register("none")
class NoAttention(nn.Module):
    def __call__(self, features: Features, train: bool) -> tuple[Features, None]:
        return features, None
