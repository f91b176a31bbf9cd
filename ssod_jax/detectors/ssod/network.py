"""The whole network: backbone, hourglass, head and segmentation branch."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from ssod_jax.detectors.ssod.heads.base import Grid, Head, Pyramid
from ssod_jax.detectors.ssod.hourglass import Hourglass
from ssod_jax.detectors.ssod.segmentation import Segmentation
from ssod_jax.errors import UserError
from ssod_jax.nn.backbones.base import Backbone


class Outputs(NamedTuple):
    head: Any
    grid: Grid
    mask: Float[Array, "b h w classes+1"] | None
    attention: list[Float[Array, "b _ _"]]


class Network(nn.Module):
    backbone: Backbone
    hourglass: Hourglass
    prediction: Head
    segmentation: Segmentation | None
    pixel_mean: tuple[float, ...]
    pixel_std: tuple[float, ...]
    finest_stride: int
    """The hourglass rises to the backbone's map of this stride, or to the nearest coarser one."""
    stretched: bool

    @nn.nowrap
    def grid(self, height: int, width: int) -> Grid:
        coarsest = self.backbone.strides[-1]
        below = (coarsest * 2**level for level in range(1, len(self.hourglass.down_repeats) + 1))
        own = (stride for stride in self.backbone.strides if stride >= min(self.finest_stride, coarsest))
        return Grid(height, width, (*own, *below), self.stretched)

    @nn.nowrap
    def standardised(self, images: UInt8[Array, "b h w 3"]) -> Float[Array, "b h w 3"]:
        mean, std = (255 * np.array(values, np.float32) for values in (self.pixel_mean, self.pixel_std))
        return (images.astype(jnp.float32) - mean) * (1 / std)

    def features(self, images: UInt8[Array, "b h w 3"]) -> Float[Array, "b y x c"]:
        return self.backbone.features(self.standardised(images))

    def __call__(
        self, images: UInt8[Array, "b h w 3"], train: bool = False, features: Float[Array, "b y x c"] | None = None
    ) -> Outputs:
        """Under `jit`, an output that the caller drops is never computed, so the mask costs nothing unless used.

        `features` stands in for the method of that name.
        """
        maps = self.backbone(self.standardised(images), train, *([] if features is None else [features]))
        grid = self.grid(*images.shape[1:3])
        found, due = [x.shape[1:3] for x in maps], Grid(grid.height, grid.width, self.backbone.strides).shapes
        if found != due:
            raise UserError(f"The backbone's strides, {self.backbone.strides}, call for maps of {due}, not {found}.")
        levels, attention = self.hourglass(maps[len(self.hourglass.down_repeats) - len(grid.strides) :], train)
        mask = self.segmentation(levels, train) if self.segmentation else None
        return Outputs(self.prediction(Pyramid(levels, maps[0], grid), train), grid, mask, attention)
