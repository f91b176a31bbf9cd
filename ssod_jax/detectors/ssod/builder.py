"""From a config to an `Ssod`."""

import math

from ml_collections import ConfigDict

from ssod_jax.config.limits import check_limits, choice
from ssod_jax.data.augment import CROPS, Augmentation
from ssod_jax.detectors.ssod.aligned import Aligned
from ssod_jax.detectors.ssod.detector import Ssod
from ssod_jax.detectors.ssod.grid import level_sides
from ssod_jax.detectors.ssod.hourglass import Hourglass
from ssod_jax.detectors.ssod.multibox import MultiBox
from ssod_jax.detectors.ssod.network import DetectionHead, Network
from ssod_jax.detectors.ssod.segmentation import Segmentation
from ssod_jax.errors import UserError
from ssod_jax.inference.spec import ModelSpec, Nms, Stretch
from ssod_jax.nn.backbones.base import Backbone
from ssod_jax.nn.backbones.mobilenet import MobileNet
from ssod_jax.nn.backbones.resnet import BLOCKS, ResNet
from ssod_jax.nn.kernels.compute import Compute
from ssod_jax.types import IGNORE

BACKBONES: dict[str, type[Backbone]] = {"mobilenetv4_small": MobileNet, **dict.fromkeys(BLOCKS, ResNet)}
HEADS: dict[str, type[MultiBox | Aligned]] = {"multibox": MultiBox, "aligned": Aligned}
LIMITS = {
    "data.image_size": (32, 2048),
    "model.backbone_width": (1, 256),
    "model.frozen_stages": (0, 5),
    "model.down_width": (1, 4096),
    "model.down_repeats": (1, 32),
    "model.up_width": (1, 4096),
    "model.segmentation_width": (1, 1024),
    "model.head_depth": (0, 8),
    "augment.zoom": (0.1, 10),
    "augment.aspect": (1, 4),
    "augment.colour": (0, 2),
    "augment.mosaic": (0, 1),
    "loss.box_weight": (0, math.inf),
    "loss.segmentation_weight": (0, math.inf),
    "optimizer.backbone_rate": (0, math.inf),
    "optimizer.head_rate": (0, math.inf),
    "predict.nms_iou": (0, 1),
    "predict.min_score": (0, 0.99),
    "predict.max_detections": (1, 10_000),
}


def build(config: ConfigDict, classes: tuple[str, ...], compute: Compute) -> Ssod:
    check_limits(config, LIMITS)
    model, size = config.model, config.data.image_size
    attention = choice(config, "model.attention", ("spatial", "none")) != "none"
    segmentation = choice(config, "model.segmentation", ("joint", "none")) != "none"
    choice(config, "augment.crop", CROPS)
    if len(config.augment.zoom) != 2 or config.augment.zoom[0] > config.augment.zoom[1]:
        raise UserError(f"augment.zoom takes the least and the most, such as 0.7,1.4, not {config.augment.zoom}.")
    if segmentation and len(classes) >= IGNORE:
        raise UserError(f"Masks hold {IGNORE - 1} classes, not {len(classes)}. Set --config.model.segmentation=none.")
    head = HEADS[choice(config, "model.head", HEADS)](size, level_sides(size, 3 + len(model.down_repeats)))
    weights = None if model.weights in ("", "none") else model.weights
    pretrained = bool(weights or config.init_from)  # Random weights are not worth freezing or sparing.
    network = Network(
        BACKBONES[choice(config, "model.backbone", BACKBONES)](
            model.backbone,
            compute,
            model.backbone_width,
            frozen_stages=model.frozen_stages if pretrained else 0,
            frozen_norm=model.frozen_norm and pretrained,
        ),
        Hourglass(model.down_width, tuple(model.down_repeats), model.up_width, attention, model.normalise, compute),
        DetectionHead(
            head.boxes_per_cell, head.class_prior(len(classes)), head.shared, model.normalise, model.head_depth, compute
        ),
        Segmentation(len(classes), model.segmentation_width, attention, compute) if segmentation else None,
    )
    spec = ModelSpec(
        classes=classes,
        input=Stretch(size),
        merge=Nms(config.predict.nms_iou),
        metric=choice(config, "predict.metric", ("voc07_map", "voc12_map", "coco_ap", "coco_ap50")),
        min_score=config.predict.min_score,
        max_detections=config.predict.max_detections,
    )
    return Ssod(
        spec,
        network,
        head,
        Augmentation(**config.augment.to_dict()),
        weights=weights,
        backbone_rate=config.optimizer.backbone_rate if pretrained else 1.0,
        head_rate=config.optimizer.head_rate,
        box_weight=config.loss.box_weight,
        segmentation_weight=config.loss.segmentation_weight,
    )
