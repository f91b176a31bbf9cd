"""A head with its own loss: the cells around an object's centre answer for it, under a focal loss (Lin et al., 2017).

ssod train --config=examples/focal_head.py --workdir=runs/focal --config.head.focal.gamma=1.5
"""

import flax.linen as nn
import jax.numpy as jnp
import optax
from jaxtyping import Array
from ml_collections import ConfigDict

from ssod_jax import preset
from ssod_jax.parts import HEADS, Grid, Head, Pyramid, boxes


@HEADS.register("focal")
class Focal(Head):
    gamma: float = 2.0
    radius: float = 1.5  # In cells.

    @nn.compact
    def __call__(self, pyramid: Pyramid, train: bool) -> dict[str, Array]:
        """Reads the finest level alone, whose cells come first in the grid."""
        x, grid = nn.LayerNorm()(pyramid.levels[0]), pyramid.grid
        logits = nn.Conv(self.num_classes, (1, 1), bias_init=nn.initializers.constant(-4.0), name="classes")(x)
        reach = 2 * grid.strides[0] * jnp.exp(nn.Conv(4, (1, 1), kernel_init=nn.initializers.zeros, name="boxes")(x))
        reach, points = reach.reshape(len(x), -1, 4), grid.points[: x.shape[1] * x.shape[2]]
        corners = jnp.concatenate([points - reach[..., :2], points + reach[..., 2:]], axis=-1)
        return {"logits": logits.reshape(len(x), -1, self.num_classes), "boxes": corners}

    def loss(self, outputs: dict[str, Array], batch: dict[str, Array], grid: Grid) -> dict[str, Array]:
        points = grid.points[: outputs["boxes"].shape[1], None]
        distance = jnp.linalg.norm(points - boxes.centres(batch["boxes"])[:, None], axis=-1)
        distance = jnp.where(batch["labels"][:, None] >= 0, distance, jnp.inf)
        owner, positive = distance.argmin(axis=-1), distance.min(axis=-1) < self.radius * grid.strides[0]
        truth = positive[..., None] * nn.one_hot(jnp.take_along_axis(batch["labels"], owner, 1), self.num_classes)
        fit = boxes.generalised_iou(outputs["boxes"], jnp.take_along_axis(batch["boxes"], owner[..., None], 1))
        count = jnp.maximum(positive.sum(), 1)
        return {
            "focal_loss": optax.sigmoid_focal_loss(outputs["logits"], truth, gamma=self.gamma).sum() / count,
            "box_loss": ((1 - fit) * positive).sum() / count,
        }

    def decode(self, outputs: dict[str, Array], grid: Grid) -> dict[str, Array]:
        return {"boxes": outputs["boxes"], "scores": nn.sigmoid(outputs["logits"])}


def get_config() -> ConfigDict:
    config = preset("ssod_small")
    config.model.head = "focal"
    config.loss.box_weight = 2.0
    return config
