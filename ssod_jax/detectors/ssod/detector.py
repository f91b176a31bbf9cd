"""SSOD as the shared trainer, evaluator and exporter see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Array, Bool, Float

from ssod_jax.data.augment import Augmentation
from ssod_jax.detectors.base import Path, Variables
from ssod_jax.detectors.ssod.aligned import Aligned
from ssod_jax.detectors.ssod.multibox import MultiBox
from ssod_jax.detectors.ssod.network import Network, Outputs
from ssod_jax.detectors.ssod.samples import SsodSampler
from ssod_jax.detectors.ssod.segmentation import segmentation_loss
from ssod_jax.inference.spec import ModelSpec
from ssod_jax.nn.backbones.weights import load_weights
from ssod_jax.types import Batch, Example


@dataclass(frozen=True)
class Ssod:
    spec: ModelSpec
    module: Network
    head: MultiBox | Aligned
    augmentation: Augmentation
    weights: str | None
    backbone_rate: float
    head_rate: float
    box_weight: float
    segmentation_weight: float

    def sampler(self, examples: Sequence[Example], *, augment: bool) -> SsodSampler:
        mask_size = self.head.sides[0] if self.module.segmentation else None
        return SsodSampler(examples, self.head.image_size, mask_size, self.augmentation if augment else None)

    def mine(self, forward: Callable[[Array], Outputs], batch: Batch) -> Batch:
        return batch

    def loss(self, outputs: Outputs, batch: Batch) -> dict[str, Float[Array, ""]]:
        """The terms of Eq. 6."""
        classes, boxes = self.head.loss(outputs.logits, outputs.offsets, batch["boxes"], batch["labels"])
        terms = {"class_loss": classes, "box_loss": self.box_weight * boxes}
        if outputs.mask is not None:
            terms["segmentation_loss"] = self.segmentation_weight * segmentation_loss(outputs.mask, batch["mask"])
        return terms

    def decode(self, outputs: Outputs) -> dict[str, Array]:
        return {"boxes": self.head.boxes(outputs.offsets), "scores": self.head.scores(outputs.logits)}

    def maps(self, outputs: Outputs) -> dict[str, Array]:
        maps = {} if outputs.mask is None else {"mask": outputs.mask}
        maps |= {f"attention {weight.shape[1]}×{weight.shape[2]}": weight for weight in outputs.attention[:3]}
        return {name: values.astype(np.float32) for name, values in maps.items()}

    def pretrained(self) -> Variables:
        if self.weights is None:
            return {}
        loaded = load_weights(self.weights, self.module.backbone)
        return {collection: {"backbone": arrays} for collection, arrays in loaded.items()}

    def rate_scale(self, path: Path) -> float:
        if path[0] == "backbone":
            return 0.0 if self.module.backbone.is_frozen(path[1:]) else self.backbone_rate
        # These sum a thousand or more inputs with no BatchNorm after them, so a step moves their outputs far.
        return self.head_rate if path[0] == "prediction" and path[2] == "kernel" else 1.0

    def is_class_output(self, path: Path) -> bool:
        return path[1].startswith("classes")

    def matchable(self, example: Example) -> Bool[np.ndarray, " n"]:
        return self.head.matchable(example.boxes * self.head.image_size / np.tile([example.width, example.height], 2))
