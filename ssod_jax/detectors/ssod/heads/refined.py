"""The aligned head, and then a second look at its best boxes, as in Faster R-CNN (Ren et al., 2015).

A cell sees its object from one point, and guesses where the far edges are. The second look samples the features over
the guessed box, moves each edge, and scores how well the box fits.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from ssod_jax.boxes import generalised_iou, pairwise_iou, sizes
from ssod_jax.detectors.ssod.heads.aligned import Aligned, decode_boxes, winners
from ssod_jax.detectors.ssod.heads.base import DenseOutputs, Grid, Pyramid
from ssod_jax.detectors.ssod.heads.sampling import sample_boxes, take_rows
from ssod_jax.nn.blocks import batch_norm, upsample
from ssod_jax.nn.conv import Conv
from ssod_jax.registry import HEADS
from ssod_jax.types import Batch

SHIFT_UNIT = 0.05
"""An output of 1 moves an edge by this share of the box's side."""
MATCH_IOU = 0.45


class RefinedOutputs(NamedTuple):
    dense: DenseOutputs
    proposals: Float[Array, "b k 4"]
    first_logits: Float[Array, "b k classes"]
    boxes: Float[Array, "b k 4"]
    logits: Float[Array, "b k classes"]


@HEADS.register("refined")
class Refined(Aligned):
    candidates: int = 128
    """How many boxes get a second look in prediction."""
    trained: int = 96
    """And how many in training."""
    channels: int = 16
    width: int = 256
    detail: bool = True
    """Whether the second look also sees the backbone's finest map."""

    ranked = True

    @nn.compact
    def __call__(self, pyramid: Pyramid, train: bool) -> RefinedOutputs:  # type: ignore[override]
        def dense(features: int, name: str, x: Array, **options: nn.initializers.Initializer) -> Array:
            return Conv(features, 1, use_bias=True, compute=self.compute, name=name, **options)(x[:, None])[:, 0]  # type: ignore[arg-type]

        first, features = self.first_look(pyramid.levels, train)
        logits, offsets = jax.lax.stop_gradient(first)
        _, chosen = jax.lax.top_k(logits.max(axis=-1), min(self.trained if train else self.candidates, logits.shape[1]))
        proposals, logits = take_rows(decode_boxes(offsets, pyramid.grid), chosen), take_rows(logits, chosen)
        cells = take_rows(jnp.concatenate([x.reshape(len(x), -1, x.shape[-1]) for x in features], axis=1), chosen)

        seen = Conv(self.channels, 1, compute=self.compute, name="narrow")(features[0])
        if self.detail:
            fine = Conv(self.channels, 1, compute=self.compute, name="detail")(pyramid.detail)
            seen = upsample(seen, fine, self.compute) + batch_norm(fine, self.compute, train, "detail_norm")
        sampled = sample_boxes(seen.astype(jnp.float32), proposals, pyramid.grid)
        x = jnp.concatenate([sampled, cells.astype(jnp.float32)], axis=-1)
        x = nn.relu(nn.LayerNorm(name="look_norm")(dense(self.width, "look", x)))
        x = x + nn.relu(nn.LayerNorm(name="mix_norm")(dense(self.width, "mix", x)))
        shifts = dense(4, "boxes_again", x, kernel_init=nn.initializers.zeros)
        extent = sizes(proposals)
        boxes = proposals + shifts * SHIFT_UNIT * jnp.concatenate([extent, extent], axis=-1)
        change = dense(self.num_classes, "classes_again", x, kernel_init=nn.initializers.zeros)
        return RefinedOutputs(first, proposals, logits, boxes, logits + change)

    def loss(self, outputs: RefinedOutputs, batch: Batch, grid: Grid) -> dict[str, Float[Array, ""]]:  # type: ignore[override]
        """A proposal that overlaps an object moves towards it, and learns to score `2 · GIoU − 1` for its class."""
        overlap = jnp.where(batch["labels"][..., None] >= 0, pairwise_iou(batch["boxes"], outputs.proposals), 0)
        owner, matched = jax.vmap(winners)(overlap), overlap.max(axis=1) > MATCH_IOU
        fit = generalised_iou(outputs.boxes, jnp.take_along_axis(batch["boxes"], owner[..., None], axis=1))
        quality = matched * jax.lax.stop_gradient(2 * fit - 1).clip(0, 1)
        truth = quality[..., None] * jax.nn.one_hot(jnp.take_along_axis(batch["labels"], owner, 1), self.num_classes)
        total = jnp.maximum(matched.sum(), 1)
        return super().loss(outputs.dense, batch, grid) | {
            "refined_class_loss": optax.sigmoid_binary_cross_entropy(outputs.logits, truth).sum() / total,
            "refined_box_loss": ((1 - fit) * matched).sum() / total,
        }

    def decode(self, outputs: RefinedOutputs, grid: Grid) -> dict[str, Array]:  # type: ignore[override]
        scores = jnp.sqrt(jax.nn.sigmoid(outputs.first_logits) * jax.nn.sigmoid(outputs.logits))
        return {"boxes": outputs.boxes, "scores": scores}
