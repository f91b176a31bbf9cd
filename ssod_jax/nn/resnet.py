"""ResNet as a backbone, with the stride on the 3×3 as in torchvision."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from ssod_jax.nn.blocks import ConvNorm, Residual, basic, bottleneck
from ssod_jax.nn.compute import Compute

BLOCKS = {
    "resnet10": (1, 1, 1, 1),
    "resnet16": (2, 2, 2, 1),  # ResNet-18 less its last block, which holds two fifths of the weights.
    "resnet18": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
}
WITH_BOTTLENECKS = ("resnet50", "resnet101")
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_DEVIATION = (58.395, 57.12, 57.375)


class ResNet(nn.Module):
    variant: str
    compute: Compute
    width: int = 64
    frozen_stages: int = 0
    """Counts the stem: 2 freezes it and the first stage."""
    frozen_norm: bool = False

    def is_frozen(self, path: tuple[str, ...]) -> bool:
        stage = 0 if path[0] == "stem" else int(path[0].removeprefix("stage").partition("_")[0])
        return stage < self.frozen_stages or (self.frozen_norm and "norm" in path)

    @nn.compact
    def __call__(self, images: UInt8[Array, "b h w 3"], train: bool) -> list[Float[Array, "b _ _ _"]]:
        """The maps at strides 8, 16 and 32."""
        x = (images.astype(jnp.float32) - jnp.array(IMAGENET_MEAN)) * (1 / jnp.array(IMAGENET_DEVIATION))
        x = ConvNorm(self.width, 7, 2, self.compute, name="stem")(x, train and not self.is_frozen(("stem", "norm")))
        # Zeros pad a ReLU's output as well as -inf would, and explicit padding survives export.
        x = nn.max_pool(jnp.pad(nn.relu(x), ((0, 0), (1, 1), (1, 1), (0, 0))), window_shape=(3, 3), strides=(2, 2))
        maps = []
        for stage, blocks in enumerate(BLOCKS[self.variant], 1):
            width = self.width * 2 ** (stage - 1)
            for block in range(blocks):
                name, stride = f"stage{stage}_{block}", 2 if stage > 1 and block == 0 else 1
                deep = self.variant in WITH_BOTTLENECKS
                layers = bottleneck(width, 4 * width, stride) if deep else basic(width, stride)
                x = Residual(layers, self.compute, name=name)(x, train and not self.is_frozen((name, "norm")))
            maps.append(x)
        return maps[1:]
