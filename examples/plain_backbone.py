"""A backbone of plain Flax layers, trained from scratch.

ssod train --config=examples/plain_backbone.py --workdir=runs/plain --config.backbone.plain.widths=32,64,128,256
"""

import flax.linen as nn
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from ssod_jax import preset
from ssod_jax.parts import BACKBONES, Backbone


@BACKBONES.register("plain")
class Plain(Backbone):
    widths: tuple[int, ...] = (24, 48, 96, 128)
    depth: int = 2

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(4 * 2**stage for stage in range(len(self.widths)))

    @nn.compact
    def __call__(self, images: Float[Array, "b h w 3"], train: bool) -> list[Float[Array, "b _ _ _"]]:
        def layer(x: Float[Array, "b h w c"], width: int, stride: int) -> Float[Array, "b y x f"]:
            x = nn.Conv(width, (3, 3), stride, use_bias=False)(x)
            return nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x))

        x, maps = layer(images, self.widths[0], 2), []
        for width in self.widths:
            for number in range(self.depth):
                x = layer(x, width, 1 if number else 2)
            maps.append(x)
        return maps


def get_config() -> ConfigDict:
    config = preset("ssod_small")
    config.model.backbone = "plain"
    return config
