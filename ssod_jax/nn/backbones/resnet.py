"""ResNet as a backbone, with the stride on the 3×3 as in torchvision."""

import re
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from ssod_jax.nn.backbones.timm import TimmBackbone
from ssod_jax.nn.blocks import ConvNorm, Residual, basic, bottleneck
from ssod_jax.nn.kernels.compute import Compute
from ssod_jax.registry import BACKBONES

BLOCKS = {
    "resnet10": (1, 1, 1, 1),
    "resnet16": (2, 2, 2, 1),  # ResNet-18 less its last block, which holds two fifths of the weights.
    "resnet18": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
}
WITH_BOTTLENECKS = ("resnet50", "resnet101")
TIMM_BLOCK = re.compile(r"layer(\d)\.(\d+)\.(?:(?:conv|bn)(\d)|downsample\.[01])")


class ResNet(TimmBackbone):
    @nn.compact
    def __call__(self, images: Float[Array, "b h w 3"], train: bool) -> list[Float[Array, "b _ _ _"]]:
        x = ConvNorm(self.width, 7, 2, self.compute, name="stem")(images, self.updates_norm("stem", train))
        # Zeros pad a ReLU's output as well as -inf would, and explicit padding survives export.
        x = nn.max_pool(jnp.pad(nn.relu(x), ((0, 0), (1, 1), (1, 1), (0, 0))), window_shape=(3, 3), strides=(2, 2))
        maps = []
        for stage, blocks in enumerate(BLOCKS[self.variant], 1):
            width = self.width * 2 ** (stage - 1)
            for block in range(blocks):
                name, stride = f"stage{stage}_{block}", 2 if stage > 1 and block == 0 else 1
                deep = self.variant in WITH_BOTTLENECKS
                layers = bottleneck(width, 4 * width, stride) if deep else basic(width, stride)
                x = Residual(layers, self.compute, name=name)(x, self.updates_norm(name, train))
            maps.append(x)
        return maps

    @property
    def architecture(self) -> str:
        return "resnet18" if self.variant == "resnet16" else self.variant

    def published_weights(self) -> dict[str, str]:
        if self.variant == "resnet10":
            return {}
        return {"auto": f"timm/{self.architecture}.a1_in1k", "torchvision": f"timm/{self.architecture}.tv_in1k"}

    def layer_of(self, name: str) -> tuple[str, ...] | None:
        if name in ("conv1", "bn1"):
            return ("stem",)
        match = TIMM_BLOCK.fullmatch(name)
        if not match:
            return None
        if self.variant == "resnet16" and name.startswith("layer4.1."):
            return ()
        return f"stage{match[1]}_{match[2]}", f"layer{match[3]}" if match[3] else "shortcut"


def _resnet(variant: str, config: ConfigDict, compute: Compute) -> ResNet:
    return ResNet(variant=variant, compute=compute, width=config.model.backbone_width)


for _variant in BLOCKS:
    BACKBONES.register(_variant)(partial(_resnet, _variant))
