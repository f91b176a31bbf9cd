"""What a detector family gives the shared trainer, evaluator, predictor and exporter."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict

from ssod_jax.config.limits import AUTO, check_limits, choice
from ssod_jax.data.augment import CROPS, Augmentation
from ssod_jax.data.samples import BoxSampler
from ssod_jax.errors import UserError
from ssod_jax.inference.inputs import Fit, Stretch, height_and_width
from ssod_jax.inference.merging import Nms
from ssod_jax.inference.spec import ModelSpec
from ssod_jax.registry import AUGMENTATIONS
from ssod_jax.types import Batch, Example

if TYPE_CHECKING:  # Grain takes a second to import, and only training needs it.
    from ssod_jax.data.pipeline import Sampler

type Variables = dict[str, Any]
"""Flax collections: "params", and "batch_stats" where there is BatchNorm."""

type Path = tuple[str, ...]
"""The keys that lead to one array within a collection."""

MOST_WHOLE_PIXELS, AUTO_TILE = 2048 * 1152, 1024
"""Unless told otherwise, the network sees a frame of up to so many pixels whole, and a larger one in tiles."""
BOX_LIMITS = {
    "data.image_size": (32, 16384),
    "data.crop_size": (0, 4096),
    "augment.zoom": (0.1, 10),
    "augment.aspect": (1, 4),
    "augment.colour": (0, 2),
    "augment.mosaic": (0, 1),
    "augment.least_visible": (0, 1),
    "predict.nms_iou": (0, 1),
    "predict.min_score": (0, 0.99),
    "predict.max_detections": (1, 10_000),
    "predict.tile": (0, math.inf),
    "predict.tile_overlap": (0, 0.75),
}


@dataclass(frozen=True)
class Detector:
    """A subclass is a frozen dataclass, so that equal detectors share compiled code. It writes `sampler`, `loss` and
    `decode`, and overrides the rest where it differs."""

    spec: ModelSpec
    """The input that it needs, how its candidates merge, and which metric judges it."""
    module: nn.Module
    """Called as `module(images, train=...)` on uint8 pixels. It normalises them itself."""

    def sampler(self, examples: Sequence[Example], *, augment: bool) -> Sampler:
        """Makes training samples or, without `augment`, the samples for the validation loss."""
        raise NotImplementedError

    def loss(self, outputs: Any, batch: Batch) -> dict[str, Float[Array, ""]]:
        """Named, weighted terms. Their sum is minimised."""
        raise NotImplementedError

    def decode(self, outputs: Any) -> dict[str, Array]:
        """Candidates: "boxes" (b, n, 4) in the input's pixels, and "scores" (b, n, classes) from 0 to 1."""
        raise NotImplementedError

    def mine(self, forward: Callable[[Array], Any], batch: Batch) -> Batch:
        """Chooses what to train on by looking at the network's outputs. `forward(images)` carries no gradient."""
        return batch

    def extra_inputs(self, batch: Batch) -> dict[str, Any]:
        """Further arguments for the module in a training step."""
        return {}

    def maps(self, outputs: Any) -> dict[str, Array]:
        """Whatever is worth drawing: "mask" as logits (b, h, w, classes + 1), and heat maps (b, h, w)."""
        return {}

    def pretrained(self) -> Variables:
        """The part of the variables that starts from trained weights."""
        return {}

    def rate_scale(self, path: Path) -> float:
        """This parameter's multiple of the learning rate. Zero freezes it."""
        return 1.0

    def is_class_output(self, path: Path) -> bool:
        """Whether this parameter must start afresh when the classes change."""
        return any(key.startswith("classes") for key in path)

    def resolved(self, config: ConfigDict, examples: Sequence[Example]) -> dict[str, Any]:
        """Values for the family's own keys that are `auto`, which the run then stores."""
        return {}

    def matchable(self, example: Example) -> Bool[np.ndarray, " n"]:
        """Which of the objects it can learn to find."""
        return np.ones(len(example.labels), bool)


@dataclass(frozen=True)
class BoxDetector(Detector):
    """One that takes RGB images and ends in NMS. Its batches have "image", "boxes", and "labels" padded with -1."""

    augmentation: Augmentation = field(compare=False)
    """It is no part of the compiled code."""

    def sampler(self, examples: Sequence[Example], *, augment: bool) -> BoxSampler:
        return BoxSampler(examples, self.augmentation if augment else self.augmentation.plain())


def box_settings(config: ConfigDict, classes: tuple[str, ...], ranked: bool = False) -> dict[str, Any]:
    """A `BoxDetector`'s `spec` and `augmentation`, from the config's `data`, `augment` and `predict` keys."""
    check_limits(config, BOX_LIMITS)
    data, augment, predict = config.data, config.augment, config.predict
    if len(augment.zoom) != 2 or augment.zoom[0] > augment.zoom[1]:
        raise UserError(f"augment.zoom takes the least and the most, such as 0.7,1.4, not {augment.zoom}.")
    if np.size(data.image_size) not in (1, 2):
        raise UserError(f"data.image_size takes auto, a side, or height,width, not {data.image_size}.")
    height, width = height_and_width(data.image_size)
    fit = choice(config, "data.resize", ("fit", "stretch")) == "fit"
    tile = AUTO_TILE * (fit and height * width > MOST_WHOLE_PIXELS) if predict.tile == AUTO else predict.tile
    if tile and not (fit and tile >= 32):
        raise UserError("predict.tile takes 0, or 32 pixels or more with data.resize=fit.")
    takes = Fit(height, width, tile, round(tile * predict.tile_overlap)) if fit else Stretch(data.image_size)
    spec = ModelSpec(
        classes=classes,
        input=takes,
        merge=Nms(predict.nms_iou),
        metric=choice(config, "predict.metric", ("voc07_map", "voc12_map", "coco_ap", "coco_ap50")),
        min_score=predict.min_score,
        max_detections=predict.max_detections,
        ranked=ranked,
    )
    augmentation = Augmentation(
        takes,
        (height, width),
        (min(data.crop_size or height, height), min(data.crop_size or width, width)),
        choice(config, "augment.crop", CROPS),
        augment.zoom,
        augment.aspect,
        augment.mosaic,
        tuple(part(config=config) for part in AUGMENTATIONS.chain(config)),
        augment.least_visible,
    )
    return {"spec": spec, "augmentation": augmentation}
