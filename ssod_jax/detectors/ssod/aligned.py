"""The tuned head: no anchors, task-aligned assignment, an IoU-aware class target and a GIoU loss."""

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from ssod_jax.boxes import AnyArray, centres, generalised_iou, pairwise_iou, sizes
from ssod_jax.detectors.ssod.grid import FINEST_STRIDE, cell_centres
from ssod_jax.types import Boxes

CELLS_PER_OBJECT = 6
IOU_POWER = 3
START_REACH = 2.0
"""An untrained cell's box reaches this many cells each way."""


def covers(boxes: Float[AnyArray, "m 4"], points: Float[AnyArray, "n 2"], least: float) -> Bool[AnyArray, "m n"]:
    """Which points lie in each box, once its sides are stretched to at least `least`."""
    distance, reach = abs(points - centres(boxes)[:, None]), sizes(boxes).clip(min=least)[:, None] / 2
    return (distance[..., 0] <= reach[..., 0]) & (distance[..., 1] <= reach[..., 1])


def _winners(claim: Float[Array, "m n"]) -> Int[Array, " n"]:
    """`argmax` over the objects, in a form that a CPU runs as vectors."""
    return jnp.where(claim == claim.max(axis=0), jnp.arange(len(claim))[:, None], 0).max(axis=0)


def assign(
    points: Float[Array, "n 2"],
    scores: Float[Array, "n classes"],
    predicted: Float[Array, "n 4"],
    boxes: Float[Array, "m 4"],
    labels: Int[Array, " m"],
) -> tuple[Int[Array, " n"], Float[Array, " n"]]:
    """Each cell's object and its target score, which is zero for background.

    An object takes the cells inside it whose predictions are both the surest and the closest. Each of them is to
    score the IoU of its own box.
    """
    overlap = pairwise_iou(boxes, predicted)
    # Stretched to a cell's size, even the smallest object holds a cell's centre.
    eligible = covers(boxes, points, FINEST_STRIDE) & (labels >= 0)[:, None]
    alignment = jnp.where(eligible, scores.T[labels] * overlap**IOU_POWER, 0)
    top, _ = jax.lax.top_k(alignment, min(CELLS_PER_OBJECT, len(points)))
    wanted = eligible & (alignment >= top.min(axis=1, keepdims=True))
    claim = jnp.where(wanted, overlap, 0)
    return _winners(claim), claim.max(axis=0)


@dataclass(frozen=True)
class Aligned:
    image_size: int
    sides: tuple[int, ...]
    boxes_per_cell = 1
    shared = True

    def class_prior(self, classes: int) -> tuple[float, ...]:
        """Sigmoid logits that start near the share of cells that hold an object of each class."""
        return (float(np.log(0.01 / classes)),) * classes

    @cached_property
    def points(self) -> Float[np.ndarray, "n 2"]:
        return np.concatenate([cell_centres(self.image_size, side) for side in self.sides])

    def boxes(self, offsets: Float[Array, "b n 4"]) -> Float[Array, "b n 4"]:
        """The offsets are the logarithms of the distances to the left, top, right and bottom edges."""
        sides = np.array(self.sides)
        reach = np.repeat(START_REACH * self.image_size / sides, sides**2)[:, None] * [-1, -1, 1, 1]
        return jnp.exp(jnp.minimum(offsets, 5)) * reach.astype(np.float32) + np.tile(self.points, 2)

    def scores(self, logits: Float[Array, "b n classes"]) -> Float[Array, "b n classes"]:
        return jax.nn.sigmoid(logits)

    def loss(
        self,
        logits: Float[Array, "b n classes"],
        offsets: Float[Array, "b n 4"],
        boxes: Float[Array, "b m 4"],
        labels: Int[Array, "b m"],
    ) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """The class and box losses, each over the batch's total target score."""
        predicted = self.boxes(offsets)
        guesses = jax.lax.stop_gradient((self.scores(logits), predicted))
        owner, target = jax.vmap(assign, in_axes=(None, 0, 0, 0, 0))(jnp.asarray(self.points), *guesses, boxes, labels)
        truth = target[..., None] * jax.nn.one_hot(jnp.take_along_axis(labels, owner, axis=1), logits.shape[-1])
        misfit = 1 - generalised_iou(predicted, jnp.take_along_axis(boxes, owner[..., None], axis=1))
        total = jnp.maximum(target.sum(), 1)
        return optax.sigmoid_binary_cross_entropy(logits, truth).sum() / total, (misfit * target).sum() / total

    def matchable(self, boxes: Boxes) -> Bool[np.ndarray, " m"]:
        return covers(boxes, self.points, 0).any(axis=1)
