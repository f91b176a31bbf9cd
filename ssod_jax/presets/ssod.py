"""SSOD as the paper gives it, and three tuned forms."""

from ml_collections import ConfigDict

from ssod_jax.presets.base import base_config


def ssod_paper() -> ConfigDict:
    """The paper's network, loss and optimizer. docs/ssod.md lists what the paper leaves open."""
    config = base_config("ssod")
    config.model = {
        "backbone": "resnet50",
        "backbone_width": 64,
        "weights": "timm/resnet50.tv_in1k",
        "frozen_stages": 2,
        "frozen_norm": True,
        "down_width": 1024,
        "down_repeats": (2, 4),
        "up_width": 512,
        "attention": "spatial",
        "segmentation": "joint",
        "segmentation_width": 64,
        "normalise": False,
        "head": "multibox",
        "head_depth": 0,
    }
    config.loss = {"box_weight": 1.0, "segmentation_weight": 1.0}
    config.augment = {"crop": "ssd", "zoom": (0.7, 1.4), "aspect": 1.3, "flip": True, "colour": 1.0, "mosaic": 0.0}
    config.predict = {"nms_iou": 0.45, "min_score": 0.01, "max_detections": 100, "metric": "voc12_map"}
    config.data.image_size = 300
    config.optimizer.update(learning_rate=1e-4, backbone_rate=1.0, head_rate=1.0, schedule="steps", warmup_steps=20)
    config.train.update(batch_size=32, epochs=200.0, evaluations=20)
    return config


def ssod() -> ConfigDict:
    """The most accuracy for an hour of a GPU: ResNet-50, a slim hourglass, and the tuned head and recipe."""
    config = ssod_paper()
    config.model.update(weights="timm/resnet50.a1_in1k", normalise=True, head="aligned", head_depth=1)
    config.model.update(down_width=256, down_repeats=(1, 1), up_width=256)
    config.loss.box_weight = 3.5
    config.augment.update(crop="scale", zoom=(0.5, 1.6), mosaic=0.5)
    config.predict.update(nms_iou=0.5, min_score=0.003, metric="coco_ap")
    config.data.image_size = 448
    config.optimizer.update(learning_rate=2e-3, backbone_rate=0.05, head_rate=0.05, schedule="linear", warmup_steps=300)
    config.optimizer.update(weight_decay=0.05, clip_norm=10.0, ema=0.999)
    config.train.update(epochs=60.0, evaluations=10)
    return config


def ssod_small() -> ConfigDict:
    """Minutes on a laptop."""
    config = ssod()
    config.model.update(backbone="mobilenetv4_small", weights="timm/mobilenetv4_conv_small.e2400_r224_in1k")
    config.model.update(frozen_stages=3, head_depth=0)
    config.model.update(down_width=128, down_repeats=(1,), up_width=128, segmentation_width=16)
    config.augment.update(zoom=(0.75, 1.33), colour=0.3, mosaic=0.0)
    config.data.image_size = 320
    config.loss.box_weight = 6.0
    config.optimizer.update(learning_rate=1e-2, backbone_rate=0.005, head_rate=0.075, warmup_steps=30)
    config.train.update(batch_size=8, epochs=12.0, evaluations=4, val_images=300)
    return config


def ssod_medium() -> ConfigDict:
    """Hours on a laptop: the small recipe on ResNet-50."""
    config = ssod_small()
    config.model.update(backbone="resnet50", weights=ssod().model.weights)
    return config
