"""From a config to an `Ssod`."""

from collections.abc import Collection

from ml_collections import ConfigDict

from ssod_jax.data.augment import CROPS, Augmentation
from ssod_jax.detectors.ssod.aligned import Aligned
from ssod_jax.detectors.ssod.detector import Ssod
from ssod_jax.detectors.ssod.grid import level_sides
from ssod_jax.detectors.ssod.hourglass import Hourglass
from ssod_jax.detectors.ssod.multibox import MultiBox
from ssod_jax.detectors.ssod.network import Network, Prediction
from ssod_jax.detectors.ssod.segmentation import Segmentation
from ssod_jax.errors import UserError, unknown
from ssod_jax.nn.compute import Compute
from ssod_jax.nn.resnet import BLOCKS, ResNet
from ssod_jax.runtime.description import Description, Stretch, Suppress
from ssod_jax.types import IGNORE

HEADS: dict[str, type[MultiBox | Aligned]] = {"multibox": MultiBox, "aligned": Aligned}
IMAGE_SIZES = range(32, 2049)


def _choice(config: ConfigDict, key: str, choices: Collection[str]) -> str:
    if config[key] not in choices:
        raise unknown(key, config[key], choices)
    return config[key]


def build(config: ConfigDict, classes: tuple[str, ...], compute: Compute) -> Ssod:
    model, size = config.model, config.data.image_size
    attention = _choice(config, "model.attention", ("spatial", "none")) != "none"
    segmentation = _choice(config, "model.segmentation", ("joint", "none")) != "none"
    _choice(config, "augment.crop", CROPS)
    if size not in IMAGE_SIZES:
        raise UserError(f"data.image_size is {size}; SSOD takes {IMAGE_SIZES[0]} to {IMAGE_SIZES[-1]} pixels.")
    if segmentation and len(classes) >= IGNORE:
        raise UserError(f"Masks hold {IGNORE - 1} classes, not {len(classes)}. Set --config.model.segmentation=none.")
    head = HEADS[_choice(config, "model.head", HEADS)](size, level_sides(size, 3 + len(model.down_repeats)))
    # Random weights are not worth freezing or sparing.
    pretrained = model.weights not in ("", "none")
    network = Network(
        ResNet(
            _choice(config, "model.backbone", BLOCKS),
            compute,
            model.backbone_width,
            frozen_stages=model.frozen_stages if pretrained or config.init_from else 0,
            frozen_norm=model.frozen_norm and pretrained,
        ),
        Hourglass(model.down_width, tuple(model.down_repeats), model.up_width, attention, model.normalise, compute),
        Prediction(
            head.boxes_per_cell, head.class_prior(len(classes)), head.shared, model.normalise, model.head_depth, compute
        ),
        Segmentation(len(classes), model.segmentation_width, attention, compute) if segmentation else None,
    )
    description = Description(
        classes=classes,
        input=Stretch(size),
        merge=Suppress(config.predict.nms_iou),
        metric=_choice(config, "predict.metric", ("voc07_map", "voc12_map", "coco_ap", "coco_ap50")),
        min_score=config.predict.min_score,
        max_detections=config.predict.max_detections,
    )
    return Ssod(
        description,
        network,
        head,
        Augmentation(**config.augment.to_dict()),
        weights=model.weights if pretrained else None,
        backbone_rate=config.optimizer.backbone_rate if pretrained else 1.0,
        head_rate=config.optimizer.head_rate,
        box_weight=config.loss.box_weight,
        segmentation_weight=config.loss.segmentation_weight,
    )
