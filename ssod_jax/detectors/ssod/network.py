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

    @nn.nowrap
    def grid(self, height: int, width: int) -> Grid:
        coarsest = self.backbone.strides[-1]
        below = (coarsest * 2**level for level in range(1, len(self.hourglass.down_repeats) + 1))
        return Grid(
            height, width, (*(s for s in self.backbone.strides if s >= min(self.finest_stride, coarsest)), *below)
        )

    def __call__(self, images: UInt8[Array, "b h w 3"], train: bool = False) -> Outputs:
        """Under `jit`, an output that the caller drops is never computed, so the mask costs nothing unless used."""
        mean, std = (255 * np.array(values, np.float32) for values in (self.pixel_mean, self.pixel_std))
        maps, grid = (
            self.backbone((images.astype(jnp.float32) - mean) * (1 / std), train),
            self.grid(*images.shape[1:3]),
        )
        found, due = [x.shape[1:3] for x in maps], Grid(grid.height, grid.width, self.backbone.strides).shapes
        if found != due:
            raise UserError(f"The backbone's strides, {self.backbone.strides}, call for maps of {due}, not {found}.")
        levels, attention = self.hourglass(maps[len(self.hourglass.down_repeats) - len(grid.strides) :], train)
        mask = self.segmentation(levels, train) if self.segmentation else None
        return Outputs(self.prediction(Pyramid(levels, maps[0], grid), train), grid, mask, attention)
