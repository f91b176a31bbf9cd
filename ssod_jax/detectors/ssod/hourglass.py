"""The hourglass behind the backbone (the paper's Table 1)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from ssod_jax.detectors.ssod.heads.base import Level
from ssod_jax.nn.blocks import ConvNorm, Residual, batch_norm, bottleneck, relu, stack, upsample
from ssod_jax.nn.kernels.compute import Compute
from ssod_jax.registry import Part


class UpBlock(nn.Module):
    """`relu(up + attend(block(concat[up, skip])))`. The deepest block has no skip.

    Inside, a block is no wider than its skip, which spares work on a small backbone's finest maps.
    """

    width: int
    attention: Part
    compute: Compute

    @nn.compact
    def __call__(self, up: Level, skip: Level | None, train: bool) -> tuple[Level, Float[Array, "b h w"] | None]:
        if skip is None:
            stacked, up = up, ConvNorm(self.width, 1, 1, self.compute, name="shortcut")(up, train)
        else:
            up = upsample(up, skip, self.compute)
            stacked = jnp.concatenate([up, skip], axis=-1)
        inner = self.width if skip is None else min(self.width, skip.shape[-1])
        fused = stack(stacked, bottleneck(inner, self.width), self.compute, train)
        fused, weight = self.attention(compute=self.compute, name="attention")(fused, train)
        return relu(up + fused, self.compute), weight


class Hourglass(nn.Module):
    down_width: int
    down_repeats: tuple[int, ...]
    """One entry for each level below the backbone's last."""
    up_width: int
    attention: Part
    balance: bool
    """Whether to normalise the backbone's maps. As they come, the finer ones are faint beside what they are stacked
    with, and it takes many steps to learn to hear them."""
    compute: Compute

    @nn.compact
    def __call__(self, backbone: list[Level], train: bool) -> tuple[list[Level], list[Float[Array, "b _ _"]]]:
        """The levels and their attention maps, finest first."""
        skips = [
            batch_norm(skip, self.compute, train, f"balance{number}") if self.balance else skip
            for number, skip in enumerate(backbone)
        ]
        x = skips[-1]
        for number, repeats in enumerate(self.down_repeats, 1):
            for repeat in range(repeats):
                layers = bottleneck(self.down_width, self.down_width, stride=1 if repeat else 2)
                x = Residual(layers, self.compute, name=f"block{number}_{repeat}")(x, train)
            skips.append(x)
        levels, weights = [], []
        for number, skip in enumerate([None, *skips[-2::-1]], len(self.down_repeats) + 1):
            x, weight = UpBlock(self.up_width, self.attention, self.compute, name=f"block{number}")(x, skip, train)
            levels.append(x)
            weights.append(weight)
        return levels[::-1], [weight for weight in weights[::-1] if weight is not None]
