"""The paper's head: SSD's default boxes, matched by overlap, with the loss of Eq. 2–5."""

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from ssod_jax.boxes import centres, from_centres, pairwise_iou, sizes
from ssod_jax.detectors.ssod.grid import cell_centres
from ssod_jax.types import Boxes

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


@dataclass(frozen=True)
class MultiBox:
    image_size: int
    sides: tuple[int, ...]
    boxes_per_cell = len(ASPECTS) + 1
    shared = False

    def class_prior(self, classes: int) -> tuple[float, ...]:
        """Softmax logits, background first. It starts at 99%."""
        return (float(np.log(99 * classes)),) + (0.0,) * classes

    @cached_property
    def anchors(self) -> Boxes:
        scales = np.linspace(*SCALES, len(self.sides))
        scales = np.append(scales, 2 * scales[-1] - scales[-2])
        levels = []
        for side, scale, larger in zip(self.sides, scales, scales[1:], strict=False):
            shapes = [(scale * aspect**0.5, scale / aspect**0.5) for aspect in ASPECTS] + [
                ((scale * larger) ** 0.5,) * 2
            ]
            boxes = from_centres(cell_centres(self.image_size, side)[:, None], self.image_size * np.array(shapes))
            levels.append(boxes.reshape(-1, 4))
        return np.concatenate(levels).astype(np.float32)

    def encode(self, boxes: Float[Array, "b n 4"]) -> Float[Array, "b n 4"]:
        shift = (centres(boxes) - centres(self.anchors)) / sizes(self.anchors)
        growth = jnp.log(jnp.maximum(sizes(boxes), 1e-3) / sizes(self.anchors))
        return jnp.concatenate([shift / CENTRE_VARIANCE, growth / SIZE_VARIANCE], axis=-1)

    def boxes(self, offsets: Float[Array, "b n 4"]) -> Float[Array, "b n 4"]:
        centre = offsets[..., :2] * (CENTRE_VARIANCE * sizes(self.anchors)) + centres(self.anchors)
        growth = jnp.exp(jnp.minimum(offsets[..., 2:] * SIZE_VARIANCE, 5))
        return from_centres(centre, growth * sizes(self.anchors))

    def scores(self, logits: Float[Array, "b n classes+1"]) -> Float[Array, "b n classes"]:
        return jax.nn.softmax(logits)[..., 1:]

    def loss(
        self,
        logits: Float[Array, "b n classes+1"],
        offsets: Float[Array, "b n 4"],
        boxes: Float[Array, "b m 4"],
        labels: Int[Array, "b m"],
    ) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """Eq. 5 and Eq. 3, each over N, the number of matched boxes in the batch."""
        owner, matched = jax.vmap(match, in_axes=(None, 0, 0))(jnp.asarray(self.anchors), boxes, labels >= 0)
        truth = jnp.where(matched, jnp.take_along_axis(labels, owner, axis=1) + 1, 0)
        confidence = optax.softmax_cross_entropy(logits, jax.nn.one_hot(truth, logits.shape[-1]))
        negatives = jnp.maximum(NEGATIVES_PER_MATCH * matched.sum(axis=1), LEAST_NEGATIVES)
        counted = matched | jax.vmap(hardest)(jax.lax.stop_gradient(confidence), ~matched, negatives)
        location = optax.huber_loss(offsets, self.encode(jnp.take_along_axis(boxes, owner[..., None], axis=1)))
        matches = jnp.maximum(matched.sum(), 1)
        return (confidence * counted).sum() / matches, (location * matched[..., None]).sum() / matches

    def matchable(self, boxes: Boxes) -> Bool[np.ndarray, " m"]:
        return pairwise_iou(boxes, self.anchors).max(axis=1) >= MATCH_IOU
