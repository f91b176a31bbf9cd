"""MobileNetV4-Conv-Small (Qin et al., 2024) as a backbone: a ninth of ResNet-18's arithmetic, with only ReLUs."""

import re
from typing import NamedTuple

import flax.linen as nn
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from ssod_jax.nn.backbones.timm import FULL_WIDTH, TimmBackbone
from ssod_jax.nn.blocks import ConvNorm, relu
from ssod_jax.nn.kernels.compute import Compute
from ssod_jax.registry import BACKBONES


class Plain(NamedTuple):
    features: int
    kernel: int
    stride: int = 1


class Inverted(NamedTuple):
    features: int
    expansion: int
    before: int
    """The side of the depthwise kernel before the expansion, or 0 for none."""
    within: int
    """The same, after the expansion. This one has the stride."""
    stride: int = 1


STAGES: tuple[tuple[Plain | Inverted, ...], ...] = (
    (Plain(32, 3, 2), Plain(32, 1)),
    (Plain(96, 3, 2), Plain(64, 1)),
    (Inverted(96, 3, 5, 5, 2), *[Inverted(96, 2, 0, 3)] * 4, Inverted(96, 4, 3, 0)),
    (
        Inverted(128, 6, 3, 3, 2),
        Inverted(128, 4, 5, 5),
        Inverted(128, 4, 0, 5),
        Inverted(128, 3, 0, 5),
        *[Inverted(128, 4, 0, 3)] * 2,
        Plain(960, 1),
    ),
)
STEM = Plain(32, 3, 2)
TIMM_BLOCK = re.compile(r"blocks\.(\d)\.(\d)\.(?:(\w+)\.)?(?:conv|bn1?)")
TIMM_LAYERS = {"dw_start": "before", "pw_exp": "expand", "dw_mid": "within", "pw_proj": "project"}


class InvertedResidual(nn.Module):
    shape: Inverted
    compute: Compute

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"], train: bool) -> Float[Array, "b y x f"]:
        (features, expansion, before, within, stride), channels = self.shape, x.shape[-1]
        y = ConvNorm(channels, before, 1, self.compute, depthwise=True, name="before")(x, train) if before else x
        y = relu(ConvNorm(expansion * channels, 1, 1, self.compute, name="expand")(y, train), self.compute)
        if within:
            y = ConvNorm(y.shape[-1], within, stride, self.compute, depthwise=True, name="within")(y, train)
            y = relu(y, self.compute)
        y = ConvNorm(features, 1, 1, self.compute, name="project")(y, train)
        return x + y if stride == 1 else y


class MobileNet(TimmBackbone):
    frozen_entry: bool = False
    """Whether the first stage that learns does so only after its stride. Before it, gradients are slow."""

    @nn.compact
    def __call__(self, images: Float[Array, "b h w 3"], train: bool) -> list[Float[Array, "b _ _ _"]]:
        def apply(shape: Plain | Inverted, x: Float[Array, "b h w c"], name: str) -> Float[Array, "b y x f"]:
            shape = shape._replace(features=max(shape.features * self.width // FULL_WIDTH, 1))
            if isinstance(shape, Inverted):
                return InvertedResidual(shape, self.compute, name=name)(x, self.updates_norm(name, train))
            return relu(ConvNorm(*shape, self.compute, name=name)(x, self.updates_norm(name, train)), self.compute)

        x, maps = apply(STEM, images, "stem"), []
        for stage, blocks in enumerate(STAGES, 1):
            for block, shape in enumerate(blocks):
                x = apply(shape, x, f"stage{stage}_{block}")
            maps.append(x)
        return maps

    def is_frozen(self, path: tuple[str, ...]) -> bool:
        """The depthwise kernels go with the norms: they hold few weights, but their gradients are slow."""
        entry = self.frozen_entry and path[:2] == (f"stage{self.frozen.stages}_0", "expand")
        return super().is_frozen(path) or (self.frozen.norms and (entry or path[1] in ("before", "within")))

    def published_weights(self) -> dict[str, str]:
        return {"auto": "timm/mobilenetv4_conv_small.e2400_r224_in1k"}

    def safe_learning_rate(self) -> float:
        """With frozen BatchNorm nothing rescales its layers, and 3e-4 ruins its features."""
        return 1e-4 if self.frozen.norms else 1e-3

    def layer_of(self, name: str) -> tuple[str, ...] | None:
        if name in ("conv_stem", "bn1"):
            return ("stem",)
        if not (match := TIMM_BLOCK.fullmatch(name)):
            return None
        stage, block, layer = int(match[1]) + 1, match[2], match[3]
        if stage > len(STAGES):  # The last convolution is a stage of its own there.
            return (f"stage{len(STAGES)}_{len(STAGES[-1]) - 1}",)
        return (f"stage{stage}_{block}", *([TIMM_LAYERS.get(layer, layer)] if layer else []))


@BACKBONES.register("mobilenetv4_small")
def _mobilenet(config: ConfigDict, compute: Compute, frozen_entry: bool = True) -> MobileNet:
    width = config.model.backbone_width
    return MobileNet(variant="mobilenetv4_conv_small", compute=compute, width=width, frozen_entry=frozen_entry)
