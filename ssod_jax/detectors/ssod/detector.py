"""SSOD as the shared trainer, evaluator and exporter see it, and how a config makes one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict

from ssod_jax.config.limits import AUTO, check_limits, choice
from ssod_jax.data.samples import BoxSampler
from ssod_jax.detectors.base import BoxDetector, Path, Variables, box_settings
from ssod_jax.detectors.ssod.hourglass import Hourglass
from ssod_jax.detectors.ssod.network import Network, Outputs
from ssod_jax.detectors.ssod.segmentation import Segmentation, segmentation_loss
from ssod_jax.detectors.ssod.store import FeatureStore
from ssod_jax.detectors.ssod.stored_samples import StoredSampler
from ssod_jax.errors import UserError
from ssod_jax.nn.backbones.base import Backbone, Frozen
from ssod_jax.nn.backbones.timm import described
from ssod_jax.nn.kernels.compute import PORTABLE, Compute
from ssod_jax.registry import ATTENTION, BACKBONES, DETECTORS, HEADS
from ssod_jax.types import IGNORE, Batch, Example

ALL_STAGES = 5
LIMITS = {
    "model.backbone_width": (1, 256),
    "model.frozen_stages": (0, ALL_STAGES),
    "model.finest_stride": (4, 32),
    "model.down_width": (1, 4096),
    "model.down_repeats": (1, 32),
    "model.up_width": (1, 4096),
    "model.segmentation_width": (1, 1024),
    "model.head_depth": (0, 8),
    "loss.box_weight": (0, math.inf),
    "loss.segmentation_weight": (0, math.inf),
    "optimizer.backbone_rate": (0, math.inf),
    "optimizer.backbone_limit": (0, math.inf),
    "optimizer.head_rate": (0, math.inf),
    "train.store_gb": (0, math.inf),
    "predict.candidates": (1, 10_000),
}


@dataclass(frozen=True)
class Ssod(BoxDetector):
    module: Network
    weights: str | None
    backbone_rate: float
    head_rate: float
    box_weight: float
    segmentation_weight: float
    store_gb: float = field(compare=False)
    """The feature store's limit, or 0 if features are computed in the step."""
    flip: bool = field(compare=False)

    def sampler(self, examples: Sequence[Example], *, augment: bool) -> BoxSampler:
        mask_shape = self.module.grid(*self.augmentation.shape).shapes[0] if self.module.segmentation else None
        if augment and self.store_gb:
            store = FeatureStore(self.module, self.pretrained, self.store_gb)
            return StoredSampler(examples, self.augmentation, mask_shape, store, self.flip)
        return BoxSampler(examples, self.augmentation if augment else self.augmentation.plain(), mask_shape)

    def extra_inputs(self, batch: Batch) -> dict[str, Any]:
        return {"features": batch["features"] * batch["feature_steps"][:, None, None]} if "features" in batch else {}

    def loss(self, outputs: Outputs, batch: Batch) -> dict[str, Float[Array, ""]]:
        """The terms of Eq. 6."""
        terms = self.module.prediction.loss(outputs.head, batch, outputs.grid)
        terms = {name: self.box_weight * term if name.endswith("box_loss") else term for name, term in terms.items()}
        if outputs.mask is not None:
            terms["segmentation_loss"] = self.segmentation_weight * segmentation_loss(outputs.mask, batch["mask"])
        return terms

    def decode(self, outputs: Outputs) -> dict[str, Array]:
        return self.module.prediction.decode(outputs.head, outputs.grid)

    def maps(self, outputs: Outputs) -> dict[str, Array]:
        maps = {} if outputs.mask is None else {"mask": outputs.mask}
        maps |= {f"attention {weight.shape[1]}×{weight.shape[2]}": weight for weight in outputs.attention[:3]}
        return {name: values.astype(np.float32) for name, values in maps.items()}

    def pretrained(self) -> Variables:
        loaded = self.module.backbone.load(self.weights) if self.weights else {}
        return {collection: {"backbone": arrays} for collection, arrays in loaded.items()}

    def rate_scale(self, path: Path) -> float:
        if path[0] == "backbone":
            return 0.0 if self.module.backbone.is_frozen(path[1:]) else self.backbone_rate
        # These sum a thousand or more inputs with no BatchNorm after them, so a step moves their outputs far.
        last = path[0] == "prediction" and path[1].startswith(("classes", "boxes")) and path[-1] == "kernel"
        return self.head_rate if last else 1.0

    def resolved(self, config: ConfigDict, examples: Sequence[Example]) -> dict[str, Any]:
        backbone = self.module.backbone
        published = self.weights in backbone.published_weights().values()
        stated = described(self.weights) if self.weights and not (published or config.init_from) else {}
        store = jax.default_backend() == "cpu" and config.train.features == AUTO and _storable(config, backbone)
        store = store and replace(self, store_gb=config.train.store_gb).sampler(examples, augment=True).fits  # type: ignore[attr-defined]
        return {
            "train.features": "stored" if store else "live",
            "model.weights": self.weights or "none",
            "model.pixel_mean": stated.get("mean", backbone.pixel_mean),
            "model.pixel_std": stated.get("std", backbone.pixel_std),
            "optimizer.backbone_limit": backbone.safe_learning_rate(),
        }

    def matchable(self, example: Example) -> Bool[np.ndarray, " n"]:
        boxes = example.boxes * np.tile(self.spec.input.scale(example.width, example.height), 2)
        return self.module.prediction.matchable(boxes, self.module.grid(*self.spec.input.shape[:2]))


def _storable(config: ConfigDict, backbone: Backbone) -> bool:
    """Stored features are those of the published weights, for views that are at most mirrored."""
    fixed = backbone.storable and backbone.frozen.stages == ALL_STAGES and not config.init_from
    plain = not config.augment.mosaic and set(config.augment.chain) <= {"flip", "colour"}
    return fixed and plain and config.data.resize == "fit" and config.train.store_gb > 0


def build_backbone(config: ConfigDict, compute: Compute = PORTABLE) -> tuple[Backbone, str | None]:
    """The backbone, and the weights that it starts from."""
    model, part = config.model, BACKBONES.chosen(config)
    weights = part(config=config, compute=compute).published_weights().get(model.weights, model.weights)
    if weights in (AUTO, "torchvision"):
        raise UserError(f"{model.backbone} has no published weights. Set model.weights to a model, a file, or none.")
    weights = None if weights in ("", "none") else weights
    frozen = Frozen(model.frozen_stages, model.frozen_norm) if weights or config.init_from else Frozen()
    return part(config=config, compute=compute).clone(frozen=frozen), weights


@DETECTORS.register("ssod")
def build(config: ConfigDict, classes: tuple[str, ...], compute: Compute) -> Ssod:
    check_limits(config, LIMITS)
    model, optimizer, attention = config.model, config.optimizer, ATTENTION.chosen(config)
    segmentation = choice(config, "model.segmentation", ("joint", "none")) != "none"
    if segmentation and len(classes) >= IGNORE:
        raise UserError(f"Masks hold {IGNORE - 1} classes, not {len(classes)}. Set --config.model.segmentation=none.")
    backbone, weights = build_backbone(config, compute)
    stored = choice(config, "train.features", (AUTO, "stored", "live")) == "stored"
    if stored and not _storable(config, backbone):
        raise UserError(
            "train.features=stored needs a DINOv2 with published weights, all frozen, data.resize=fit, no mosaic and "
            "no augmentation of your own. Set it to auto."
        )
    limit = backbone.safe_learning_rate() if optimizer.backbone_limit == AUTO else optimizer.backbone_limit
    backbone_rate = min(optimizer.backbone_rate, (limit or math.inf) / optimizer.learning_rate)
    head = HEADS.chosen(config)(
        num_classes=len(classes),
        compute=compute,
        centre=model.normalise,
        depth=model.head_depth,
        candidates=config.predict.candidates,
    )
    network = Network(
        backbone,
        Hourglass(model.down_width, tuple(model.down_repeats), model.up_width, attention, model.normalise, compute),
        head,
        Segmentation(len(classes), model.segmentation_width, attention, compute) if segmentation else None,
        backbone.pixel_mean if model.pixel_mean == AUTO else model.pixel_mean,
        backbone.pixel_std if model.pixel_std == AUTO else model.pixel_std,
        model.finest_stride,
        stretched=config.data.resize == "stretch",
    )
    return Ssod(
        **box_settings(config, classes, head.ranked),
        module=network,
        weights=weights,
        backbone_rate=backbone_rate if weights or config.init_from else 1.0,  # Random weights need no sparing.
        head_rate=optimizer.head_rate,
        box_weight=config.loss.box_weight,
        segmentation_weight=config.loss.segmentation_weight,
        store_gb=config.train.store_gb * stored,
        flip=config.augment.flip and "flip" in config.augment.chain,
    )
