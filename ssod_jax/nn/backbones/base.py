"""What the ImageNet backbones share. Their layers are named `stem` and `stageS_B`, for block B of stage S."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from ssod_jax.nn.kernels.compute import Compute

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_DEVIATION = (58.395, 57.12, 57.375)
FULL_WIDTH = 64


def standardise(images: UInt8[Array, "b h w 3"]) -> Float[Array, "b h w 3"]:
    return (images.astype(jnp.float32) - jnp.array(IMAGENET_MEAN)) * (1 / jnp.array(IMAGENET_DEVIATION))


class Backbone(nn.Module):
    """Called as `backbone(images, train)`, it gives the maps at strides 8, 16 and 32."""

    variant: str
    compute: Compute
    width: int = FULL_WIDTH
    """Scales every layer. Trained weights fit only the full width."""
    frozen_stages: int = 0
    """Counts the stem: 2 freezes it and the first stage."""
    frozen_norm: bool = False

    def is_frozen(self, path: tuple[str, ...]) -> bool:
        stage = 0 if path[0] == "stem" else int(path[0].removeprefix("stage").partition("_")[0])
        return stage < self.frozen_stages or (self.frozen_norm and "norm" in path)

    def updates_norm(self, block: str, train: bool) -> bool:
        return train and not self.is_frozen((block, "norm"))

    def layer_of(self, name: str) -> tuple[str, ...] | None:
        """The `ConvNorm` that holds this module of a timm file, or None if the backbone leaves it out."""
        raise NotImplementedError
