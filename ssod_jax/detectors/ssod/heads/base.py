"""What a head gives SSOD, and the layers that the built-in ones share."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ssod_jax.boxes import AnyArray, centres, sizes
from ssod_jax.nn.blocks import ConvNorm, batch_norm
from ssod_jax.nn.conv import convolve
from ssod_jax.nn.kernels.compute import PORTABLE, Compute
from ssod_jax.types import Batch, Boxes

Level = Float[Array, "b _ _ _"]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Grid:
    """Where the levels' cells lie in an input. They are counted row by row, from the finest level on.

    >>> Grid(300, 300, strides=(8, 16, 32)).shapes
    [(38, 38), (19, 19), (10, 10)]
    """

    height: int
    width: int
    strides: tuple[int, ...]
    stretched: bool = False
    """Whether cells are spread evenly over a side that their stride does not divide, as SSD's are."""

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return [(math.ceil(self.height / stride), math.ceil(self.width / stride)) for stride in self.strides]

    @cached_property
    def cell_sizes(self) -> Float[np.ndarray, "n 2"]:
        """Each cell's width and height in pixels."""
        spread = np.divide([self.width, self.height], np.fliplr(self.shapes))
        return (spread if self.stretched else np.outer(self.strides, [1.0, 1.0])).repeat(np.prod(self.shapes, 1), 0)

    @cached_property
    def points(self) -> Float[np.ndarray, "n 2"]:
        """Each cell's centre, (x, y) in pixels."""
        cells = np.concatenate([np.indices(shape)[::-1].reshape(2, -1).T for shape in self.shapes])
        return ((cells + 0.5) * self.cell_sizes).astype(np.float32)


class Pyramid(NamedTuple):
    levels: list[Level]
    """The hourglass's maps, finest first. All have the same number of channels."""
    detail: Level
    """The backbone's finest map, which may be finer than the levels."""
    grid: Grid


def covers(boxes: Float[AnyArray, "m 4"], points: Float[AnyArray, "n 2"], least: float) -> Bool[AnyArray, "m n"]:
    """Which points lie in each box, once its sides are stretched to at least `least`."""
    distance, reach = abs(points - centres(boxes)[:, None]), sizes(boxes).clip(min=least)[:, None] / 2
    return (distance[..., 0] <= reach[..., 0]) & (distance[..., 1] <= reach[..., 1])


class Head(nn.Module):
    """A subclass writes `__call__`, `loss` and `decode`. Name a layer `classes...` if its shape or its meaning depends
    on the classes, so that fine-tuning on others resets it."""

    num_classes: int

    ranked = False
    """Whether `decode` gives only the best candidates, best first. An export is then checked in any order."""

    def __call__(self, pyramid: Pyramid, train: bool) -> Any:
        """Any tree of arrays, which goes to `loss` and to `decode`."""
        raise NotImplementedError

    def loss(self, outputs: Any, batch: Batch, grid: Grid) -> dict[str, Float[Array, ""]]:
        """Named terms. The batch has "boxes" (b, m, 4) and "labels" (b, m), which are -1 where there is no object.
        Terms whose names end in `box_loss` are multiplied by `loss.box_weight`."""
        raise NotImplementedError

    def decode(self, outputs: Any, grid: Grid) -> dict[str, Array]:
        """Candidates: "boxes" (b, n, 4) in the input's pixels, and "scores" (b, n, classes) from 0 to 1."""
        raise NotImplementedError

    def matchable(self, boxes: Boxes, grid: Grid) -> Bool[np.ndarray, " m"]:
        """Which of these objects it can learn to find: by default, those that are at least half a cell across."""
        return np.sqrt(sizes(boxes).prod(axis=1)) >= grid.strides[0] / 2


class DenseOutputs(NamedTuple):
    logits: Float[Array, "b n classes"]
    offsets: Float[Array, "b n 4"]


class OutputWeights(nn.Module):
    """The kernel and bias of a 3×3 layer that starts out giving about `prior` everywhere."""

    prior: tuple[float, ...]

    @nn.compact
    def __call__(self, channels: int) -> tuple[Float[Array, "3 3 c f"], Float[Array, " f"]]:
        kernel = self.param("kernel", nn.initializers.normal(0.003), (3, 3, channels, len(self.prior)))
        return kernel, self.param("bias", nn.initializers.constant(jnp.array(self.prior)), (len(self.prior),))


class DetectionHead(Head):
    """On each level, one 3×3 for classes and one for boxes (the paper's section 2.4)."""

    centre: bool = False
    """Whether to normalise each level first. Features that are all positive make every update move all cells alike."""
    depth: int = 0
    """Hidden 3×3 layers before them, on each level."""
    compute: Compute = PORTABLE

    def predict(
        self, levels: list[Level], train: bool, class_prior: tuple[float, ...], boxes_per_cell: int, shared: bool
    ) -> tuple[DenseOutputs, list[Level]]:
        """The outputs, which start near `class_prior`, and the maps that they were read from. With `shared`, all
        levels use the same two layers."""
        priors = {"classes": class_prior * boxes_per_cell, "boxes": (0.0,) * 4 * boxes_per_cell}
        logits, offsets, features = [], [], []
        for number, x in enumerate(levels):
            if number == 0 or not shared:
                layers = [OutputWeights(prior, name=f"{name}{number}")(x.shape[-1]) for name, prior in priors.items()]
                # As one convolution, the two read the level once.
                kernel, bias = (jnp.concatenate(arrays, axis=-1) for arrays in zip(*layers, strict=True))
            for hidden in range(self.depth):
                x = nn.relu(ConvNorm(x.shape[-1], 3, 1, self.compute, name=f"hidden{number}_{hidden}")(x, train))
            features.append(batch_norm(x, self.compute, train, f"centre{number}") if self.centre else x)
            y = convolve(features[-1], kernel, 1, 1, self.compute).astype(jnp.float32) + bias
            logits.append(y[..., : len(priors["classes"])].reshape(len(x), -1, len(class_prior)))
            offsets.append(y[..., len(priors["classes"]) :].reshape(len(x), -1, 4))
        return DenseOutputs(jnp.concatenate(logits, axis=1), jnp.concatenate(offsets, axis=1)), features
