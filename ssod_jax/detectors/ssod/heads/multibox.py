"""The paper's head: SSD's default boxes, matched by overlap, with the loss of Eq. 2–5."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from ssod_jax.boxes import centres, from_centres, pairwise_iou, sizes
from ssod_jax.detectors.ssod.heads.base import DenseOutputs, DetectionHead, Grid, Pyramid
from ssod_jax.registry import HEADS
from ssod_jax.types import Batch, Boxes

SCALES = (0.1, 0.9)
ASPECTS = (1, 2, 1 / 2, 3, 1 / 3)
CENTRE_VARIANCE, SIZE_VARIANCE = 0.1, 0.2
MATCH_IOU = 0.5
NEGATIVES_PER_MATCH = 3
LEAST_NEGATIVES = 8
"""In each image, so that one with no objects still teaches."""


def match(
    anchors: Float[Array, "n 4"], boxes: Float[Array, "m 4"], present: Bool[Array, " m"]
) -> tuple[Int[Array, " n"], Bool[Array, " n"]]:
    """Each default box's object, and whether it has one: at `MATCH_IOU`, or as that object's best box."""
    overlap = jnp.where(present[:, None], pairwise_iou(boxes, anchors), -1)
    is_best = present[:, None] & (overlap.argmax(axis=1)[:, None] == jnp.arange(len(anchors)))
    claim = overlap + 2 * is_best
    return claim.argmax(axis=0), claim.max(axis=0) >= MATCH_IOU


def hardest(losses: Float[Array, " n"], negative: Bool[Array, " n"], count: Int[Array, ""]) -> Bool[Array, " n"]:
    """The `count` negatives of greatest loss."""
    order = jnp.argsort(-jnp.where(negative, losses, -1))
    chosen = jnp.zeros_like(negative).at[order].set(jnp.arange(len(order)) < count, unique_indices=True)
    return negative & chosen


def anchor_boxes(grid: Grid) -> Boxes:
    """Their scales are shares of the input's side."""
    scales = np.linspace(*SCALES, len(grid.strides))
    larger = np.append(scales[1:], 2 * scales[-1] - scales[-2])
    shapes = [[scales * aspect**0.5, scales / aspect**0.5] for aspect in ASPECTS] + [[np.sqrt(scales * larger)] * 2]
    by_cell = np.transpose(shapes, (2, 0, 1)).repeat(np.prod(grid.shapes, axis=1), axis=0)
    return from_centres(grid.points[:, None], by_cell * np.sqrt(grid.height * grid.width)).reshape(-1, 4).astype("f4")


def encode(boxes: Float[Array, "b n 4"], anchors: Boxes) -> Float[Array, "b n 4"]:
    shift = (centres(boxes) - centres(anchors)) / sizes(anchors)
    growth = jnp.log(jnp.maximum(sizes(boxes), 1e-3) / sizes(anchors))
    return jnp.concatenate([shift / CENTRE_VARIANCE, growth / SIZE_VARIANCE], axis=-1)


@HEADS.register("multibox")
class MultiBox(DetectionHead):
    @nn.compact
    def __call__(self, pyramid: Pyramid, train: bool) -> DenseOutputs:
        """The logits are for a softmax, with the background first. It starts at 99%."""
        prior = (float(np.log(99 * self.num_classes)),) + (0.0,) * self.num_classes
        return self.predict(pyramid.levels, train, prior, boxes_per_cell=len(ASPECTS) + 1, shared=False)[0]

    def loss(self, outputs: DenseOutputs, batch: Batch, grid: Grid) -> dict[str, Float[Array, ""]]:
        """Eq. 5 and Eq. 3, each over N, the number of matched boxes in the batch."""
        (logits, offsets), boxes, labels, anchors = outputs, batch["boxes"], batch["labels"], anchor_boxes(grid)
        owner, matched = jax.vmap(match, in_axes=(None, 0, 0))(jnp.asarray(anchors), boxes, labels >= 0)
        truth = jnp.where(matched, jnp.take_along_axis(labels, owner, axis=1) + 1, 0)
        confidence = optax.softmax_cross_entropy(logits, jax.nn.one_hot(truth, logits.shape[-1]))
        negatives = jnp.maximum(NEGATIVES_PER_MATCH * matched.sum(axis=1), LEAST_NEGATIVES)
        counted = matched | jax.vmap(hardest)(jax.lax.stop_gradient(confidence), ~matched, negatives)
        location = optax.huber_loss(offsets, encode(jnp.take_along_axis(boxes, owner[..., None], axis=1), anchors))
        matches = jnp.maximum(matched.sum(), 1)
        return {
            "class_loss": (confidence * counted).sum() / matches,
            "box_loss": (location * matched[..., None]).sum() / matches,
        }

    def decode(self, outputs: DenseOutputs, grid: Grid) -> dict[str, Array]:
        anchors = anchor_boxes(grid)
        centre = outputs.offsets[..., :2] * (CENTRE_VARIANCE * sizes(anchors)) + centres(anchors)
        growth = jnp.exp(jnp.minimum(outputs.offsets[..., 2:] * SIZE_VARIANCE, 5))
        boxes = from_centres(centre, growth * sizes(anchors))
        return {"boxes": boxes, "scores": jax.nn.softmax(outputs.logits)[..., 1:]}

    def matchable(self, boxes: Boxes, grid: Grid) -> Bool[np.ndarray, " m"]:
        """Those whose shape is near enough to some anchor's."""
        shapes = np.unique(sizes(anchor_boxes(grid)).round(2), axis=0)
        centred = (from_centres(0 * each, each) for each in (sizes(boxes), shapes))
        return pairwise_iou(*centred).max(axis=1, initial=0) >= MATCH_IOU
