"""A whole detector family, after YOLO (Redmon et al., 2016): the cell that holds an object's centre answers for it.

ssod train --config=examples/grid_family.py --workdir=runs/grid --config.family.grid.width=32
"""

import flax.linen as nn
import jax.numpy as jnp
import optax
from jaxtyping import Array, UInt8
from ml_collections import ConfigDict

from ssod_jax.parts import DETECTORS, BoxDetector, Grid, box_config, box_settings, boxes


class Network(nn.Module):
    classes: int
    width: int

    @nn.compact
    def __call__(self, images: UInt8[Array, "b h w 3"], train: bool = False) -> dict[str, Array]:
        x, grid = images / 127.5 - 1, Grid(*images.shape[1:3], strides=(16,))
        for multiple, stride in (1, 2), (1, 2), (2, 2), (4, 2), (4, 1), (4, 1):
            x = nn.Conv(multiple * self.width, (3, 3), stride, use_bias=False)(x)
            x = nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x))
        x = x.reshape(len(x), -1, x.shape[-1])
        logits = nn.Dense(self.classes, bias_init=nn.initializers.constant(-4.0), name="classes")(x)
        terms = nn.Dense(4, kernel_init=nn.initializers.zeros)(x)
        found = boxes.from_centres(grid.points + 16 * terms[..., :2], 32 * jnp.exp(terms[..., 2:]))
        return {"logits": logits, "boxes": found}


class GridDetector(BoxDetector):
    def loss(self, outputs: dict[str, Array], batch: dict[str, Array]) -> dict[str, Array]:
        points, present = Grid(*batch["image"].shape[1:3], strides=(16,)).points, batch["labels"] >= 0
        cell = jnp.abs(boxes.centres(batch["boxes"])[:, :, None] - points).sum(axis=-1).argmin(axis=-1)
        labels = nn.one_hot(batch["labels"], len(self.spec.classes))  # All zeros for padding.
        truth = jnp.einsum("bmn,bmc->bnc", nn.one_hot(cell, len(points)), labels).clip(max=1)
        fit = boxes.generalised_iou(jnp.take_along_axis(outputs["boxes"], cell[..., None], axis=1), batch["boxes"])
        count = jnp.maximum(present.sum(), 1)
        return {
            "class_loss": optax.sigmoid_binary_cross_entropy(outputs["logits"], truth).sum() / count,
            "box_loss": 3 * ((1 - fit) * present).sum() / count,
        }

    def decode(self, outputs: dict[str, Array]) -> dict[str, Array]:
        return {"boxes": outputs["boxes"], "scores": nn.sigmoid(outputs["logits"])}


@DETECTORS.register("grid")
def build(config: ConfigDict, classes: tuple[str, ...], width: int = 16) -> GridDetector:
    return GridDetector(module=Network(len(classes), width), **box_settings(config, classes))


def get_config() -> ConfigDict:
    config = box_config("grid")
    config.data.image_size = 160
    config.optimizer.learning_rate = 5e-3
    return config
