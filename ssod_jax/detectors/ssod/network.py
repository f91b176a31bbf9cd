"""The whole network: backbone, hourglass, prediction layers and segmentation branch."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from ssod_jax.detectors.ssod.hourglass import Hourglass, Level
from ssod_jax.detectors.ssod.segmentation import Segmentation
from ssod_jax.nn.backbones.base import Backbone
from ssod_jax.nn.blocks import ConvNorm, normalise
from ssod_jax.nn.conv import convolve
from ssod_jax.nn.kernels.compute import Compute


class Outputs(NamedTuple):
    logits: Float[Array, "b n classes"]
    offsets: Float[Array, "b n 4"]
    mask: Float[Array, "b h w classes+1"] | None
    attention: list[Float[Array, "b _ _"]]


class OutputWeights(nn.Module):
    """The kernel and bias of a 3×3 layer that starts out giving about `prior` everywhere."""

    prior: tuple[float, ...]

    @nn.compact
    def __call__(self, channels: int) -> tuple[Float[Array, "3 3 c f"], Float[Array, " f"]]:
        kernel = self.param("kernel", nn.initializers.normal(0.003), (3, 3, channels, len(self.prior)))
        return kernel, self.param("bias", nn.initializers.constant(jnp.array(self.prior)), (len(self.prior),))


class DetectionHead(nn.Module):
    """On each level, one 3×3 for classes and one for boxes (the paper's section 2.4)."""

    boxes_per_cell: int
    class_prior: tuple[float, ...]
    """The logits that an untrained network gives: one for each class output."""
    shared: bool
    """Whether all levels use the same two layers."""
    centre: bool
    """Whether to normalise each level first. Features that are all positive make every update move all cells alike."""
    depth: int
    """Hidden 3×3 layers before them, on each level."""
    compute: Compute

    @nn.compact
    def __call__(self, levels: list[Level], train: bool) -> tuple[Float[Array, "b n classes"], Float[Array, "b n 4"]]:
        priors = {"classes": self.class_prior * self.boxes_per_cell, "boxes": (0.0,) * 4 * self.boxes_per_cell}
        logits, offsets = [], []
        for number, x in enumerate(levels):
            if number == 0 or not self.shared:
                layers = [OutputWeights(prior, name=f"{name}{number}")(x.shape[-1]) for name, prior in priors.items()]
                # As one convolution, the two read the level once.
                kernel, bias = (jnp.concatenate(arrays, axis=-1) for arrays in zip(*layers, strict=True))
            for hidden in range(self.depth):
                x = nn.relu(ConvNorm(x.shape[-1], 3, 1, self.compute, name=f"hidden{number}_{hidden}")(x, train))
            x = normalise(x, self.compute, train, f"centre{number}") if self.centre else x
            y = convolve(x, kernel, 1, 1, self.compute).astype(jnp.float32) + bias
            logits.append(y[..., : len(priors["classes"])].reshape(len(x), -1, len(self.class_prior)))
            offsets.append(y[..., len(priors["classes"]) :].reshape(len(x), -1, 4))
        return jnp.concatenate(logits, axis=1), jnp.concatenate(offsets, axis=1)


class Network(nn.Module):
    backbone: Backbone
    hourglass: Hourglass
    prediction: DetectionHead
    segmentation: Segmentation | None

    def __call__(self, images: UInt8[Array, "b h w 3"], train: bool) -> Outputs:
        """Under `jit`, an output that the caller drops is never computed, so the mask costs nothing unless used."""
        levels, attention = self.hourglass(self.backbone(images, train), train)
        mask = self.segmentation(levels, train) if self.segmentation else None
        return Outputs(*self.prediction(levels, train), mask, attention)
