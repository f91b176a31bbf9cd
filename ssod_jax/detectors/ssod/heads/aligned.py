"""No anchors: task-aligned assignment (TOOD, Feng et al., 2021), an IoU-aware class target and a GIoU loss."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from ssod_jax.boxes import generalised_iou, pairwise_iou
from ssod_jax.detectors.ssod.heads.base import DenseOutputs, DetectionHead, Grid, Level, Pyramid, covers
from ssod_jax.registry import HEADS
from ssod_jax.types import Batch

CELLS_PER_OBJECT = 6
IOU_POWER = 3
START_REACH = 2.0
"""An untrained cell's box reaches this many cells each way."""


def winners(claim: Float[Array, "m n"]) -> Int[Array, " n"]:
    """`argmax` over the objects, in a form that a CPU runs as vectors."""
    return jnp.where(claim == claim.max(axis=0), jnp.arange(len(claim))[:, None], 0).max(axis=0)


def assign(
    grid: Grid,
    scores: Float[Array, "n classes"],
    predicted: Float[Array, "n 4"],
    boxes: Float[Array, "m 4"],
    labels: Int[Array, " m"],
    cells: int = CELLS_PER_OBJECT,
) -> tuple[Int[Array, " n"], Float[Array, " n"]]:
    """Each cell's object and its target score, which is zero for background.

    An object takes the cells inside it whose predictions are both the surest and the closest. Each of them is to
    score the IoU of its own box.
    """
    overlap = pairwise_iou(boxes, predicted)
    # Stretched to a cell's size, even the smallest object holds a cell's centre.
    eligible = covers(boxes, jnp.asarray(grid.points), grid.strides[0]) & (labels >= 0)[:, None]
    alignment = jnp.where(eligible, scores.T[labels] * overlap**IOU_POWER, 0)
    top, _ = jax.lax.top_k(alignment, min(cells, len(scores)))
    wanted = eligible & (alignment >= top.min(axis=1, keepdims=True))
    claim = jnp.where(wanted, overlap, 0)
    return winners(claim), claim.max(axis=0)


def decode_boxes(offsets: Float[Array, "b n 4"], grid: Grid) -> Float[Array, "b n 4"]:
    """The offsets are the logarithms of the distances to the left, top, right and bottom edges."""
    reach = START_REACH * np.hstack([-grid.cell_sizes, grid.cell_sizes]).astype(np.float32)
    return jnp.exp(jnp.minimum(offsets, 5)) * reach + np.tile(grid.points, 2)


@HEADS.register("aligned")
class Aligned(DetectionHead):
    cells: int = CELLS_PER_OBJECT
    """How many learn each object."""

    @nn.compact
    def __call__(self, pyramid: Pyramid, train: bool) -> DenseOutputs:
        return self.first_look(pyramid.levels, train)[0]

    def first_look(self, levels: list[Level], train: bool) -> tuple[DenseOutputs, list[Level]]:
        # The logits start near the share of cells that hold an object of each class.
        prior = (float(np.log(0.01 / self.num_classes)),) * self.num_classes
        return self.predict(levels, train, prior, boxes_per_cell=1, shared=True)

    def loss(self, outputs: DenseOutputs, batch: Batch, grid: Grid) -> dict[str, Float[Array, ""]]:
        """Each term is over the batch's total target score."""
        boxes, labels, predicted = batch["boxes"], batch["labels"], decode_boxes(outputs.offsets, grid)
        guesses = jax.lax.stop_gradient((jax.nn.sigmoid(outputs.logits), predicted))
        owner, target = jax.vmap(partial(assign, grid, cells=self.cells))(*guesses, boxes, labels)
        truth = target[..., None] * jax.nn.one_hot(jnp.take_along_axis(labels, owner, axis=1), self.num_classes)
        misfit = 1 - generalised_iou(predicted, jnp.take_along_axis(boxes, owner[..., None], axis=1))
        total = jnp.maximum(target.sum(), 1)
        return {
            "class_loss": optax.sigmoid_binary_cross_entropy(outputs.logits, truth).sum() / total,
            "box_loss": (misfit * target).sum() / total,
        }

    def decode(self, outputs: DenseOutputs, grid: Grid) -> dict[str, Array]:
        return {"boxes": decode_boxes(outputs.offsets, grid), "scores": jax.nn.sigmoid(outputs.logits)}
