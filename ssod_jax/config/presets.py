"""The named starting points for a config. docs/configs.md explains each key."""

from ml_collections import ConfigDict

from ssod_jax.config.limits import AUTO, with_flexible_keys
from ssod_jax.errors import unknown
from ssod_jax.registry import with_part_settings


def base_config(detector: str) -> ConfigDict:
    config = ConfigDict(
        {
            "detector": detector,
            "seed": 0,
            "init_from": "",
            "data": {
                "source": "",
                "train_split": "train",
                "val_split": "auto",
                "holdout": 0.1,
                "classes": (),
                "masks": "",
                "task": "detection",
                "image_size": 320,
                "pixel_range": AUTO,
                "workers": -1,
            },
            "optimizer": {
                "name": "adamw",
                "learning_rate": 1e-3,
                "schedule": "linear",
                "warmup_steps": 30,
                "weight_decay": 0.0,
                "clip_norm": 0.0,
                "ema": 0.0,
                "orthogonal": False,
            },
            "train": {
                "steps": 0,
                "minutes": 0.0,
                "epochs": 30.0,
                "batch_size": 8,
                "accumulate": 1,
                "precision": "auto",
                "evaluations": 4,
                "val_images": 500,
                "patience": 0,
                "log_every": 10,
                "save_seconds": 120.0,
                "keep": 1,
                "callbacks": (),
            },
        }
    )
    return with_flexible_keys(config)


def box_config(detector: str) -> ConfigDict:
    """The keys of a family that takes RGB images and ends in NMS. The data decides those that are `auto`."""
    config = base_config(detector)
    config.data.update(resize="fit", crop_size=AUTO)
    config.augment = {"crop": "scale", "zoom": (0.75, 1.33), "aspect": 1.3, "mosaic": 0.0}
    config.augment.update(chain=("flip", "colour"), flip=AUTO, colour=0.3, least_visible=0.25)
    config.predict = {"nms_iou": 0.5, "min_score": 0.003, "max_detections": AUTO, "metric": "coco_ap"}
    config.predict.update(tile=AUTO, tile_overlap=0.25)
    config = with_flexible_keys(config)
    config.data.image_size = config.train.epochs = AUTO
    return with_part_settings(config)


def ssod_paper() -> ConfigDict:
    """The paper's network, loss and optimizer. docs/ssod.md lists what the paper leaves open."""
    config = box_config("ssod")
    config.model = {
        "backbone": "resnet50",
        "backbone_width": 64,
        "weights": "torchvision",
        "pixel_mean": AUTO,
        "pixel_std": AUTO,
        "finest_stride": 8,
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
    config.augment.update(crop="ssd", zoom=(0.7, 1.4), colour=1.0, least_visible=0.0)
    config.predict.update(nms_iou=0.45, min_score=0.01, metric="voc12_map", candidates=AUTO)
    config.data.update(image_size=300, resize="stretch", crop_size=0)
    config.optimizer.update(
        learning_rate=1e-4, schedule="steps", warmup_steps=20, weight_decay=0.0, clip_norm=0.0, ema=0.0
    )
    config.optimizer.update(backbone_rate=1.0, backbone_limit=0.0, head_rate=1.0)
    config.train.update(batch_size=32, epochs=200.0, evaluations=20, features="live", store_gb=20.0)
    return with_flexible_keys(config)


def ssod() -> ConfigDict:
    """The most accuracy for an hour of a GPU: ResNet-50, a slim hourglass, and the tuned head and recipe."""
    config = ssod_paper()
    config.model.update(weights=AUTO, normalise=True, head="refined", head_depth=1)
    config.model.update(down_width=256, down_repeats=(1, 1), up_width=256)
    config.loss.box_weight = 3.5
    config.augment.update(crop="scale", zoom=(0.5, 1.6), mosaic=0.5, least_visible=0.25)
    config.predict.update(nms_iou=0.5, min_score=0.003, metric="coco_ap")
    config.data.update(image_size=448, resize="fit", crop_size=AUTO)
    config.optimizer.backbone_limit = AUTO
    config.optimizer.update(learning_rate=2e-3, backbone_rate=0.05, head_rate=0.05, schedule="linear", warmup_steps=300)
    config.optimizer.update(weight_decay=0.05, clip_norm=10.0, ema=0.999)
    config.train.update(epochs=60.0, evaluations=10)
    return config


def ssod_small() -> ConfigDict:
    """Minutes on a laptop."""
    config = ssod()
    config.model.update(backbone="mobilenetv4_small", frozen_stages=3, head_depth=0)
    config.model.update(down_width=128, down_repeats=(1,), up_width=128, segmentation_width=16)
    config.augment.update(zoom=(0.75, 1.33), colour=0.3, mosaic=0.0)
    config.data.image_size = AUTO
    config.loss.box_weight = 6.0
    config.optimizer.update(learning_rate=1e-2, backbone_rate=0.005, head_rate=0.075, warmup_steps=30, orthogonal=True)
    config.train.update(batch_size=8, epochs=AUTO, evaluations=4, val_images=300)
    return config


def ssod_medium() -> ConfigDict:
    """Hours on a laptop: the small recipe on ResNet-50."""
    config = ssod_small()
    config.model.backbone = "resnet50"
    return config


def ssod_dino() -> ConfigDict:
    """The small recipe on a frozen DINOv2, whose features are computed once."""
    config = ssod_small()
    config.model.update(backbone="dinov2_small", frozen_stages=5, down_repeats=(1, 1))
    config.predict.tile = 640
    config.train.update(features=AUTO, val_images=100)
    return config


def a3net_paper() -> ConfigDict:
    """The paper's recipe: slow, and stopped by validation. A layer is `(window, stride, width, ...)`."""
    config = base_config("a3net")
    config.model = {
        "patch": 108,
        "layers": ((8, 4, 16, 16), (4, 2, 32, 32), (4, 2, 64, 64), (3, 1, 96, 64), (3, 1, 64)),
        "normalise": False,
        "output_gain": 1.0,
    }
    config.recognition = {
        "layers": ((6, 2, 32, 32), (4, 2, 96, 64), (3, 1, 128, 96), (4, 1, 256)),
        "per_sample": 1,
        "zoom": 1.0,
    }
    config.patches = {"per_sample": 1, "block": 1, "background": 0.5, "hard_negatives": 0, "scene": 1, "cache_mb": 2048}
    config.augment = {
        "zoom": 1.0,
        "aspect": 1.0,
        "rotation": 0.0,
        "shift": 0.08,
        "flip": False,
        "light": 0.0,
        "blur": 0.0,
        "backdrop": 0.0,
    }
    config.loss = {"box_weight": 1.0, "background_weight": 1.0}
    config.predict = {"vote_iou": 0.6, "votes": 3, "min_score": 0.5, "max_detections": 200, "false_share": 0.03}
    config.data.update(image_size=32, object_sizes=(30.0, 85.0))
    config.optimizer.update(learning_rate=1e-5, schedule="constant", warmup_steps=0)
    config.train.update(batch_size=10, epochs=2000.0, evaluations=200, val_images=2000, patience=10, log_every=100)
    return config


def a3net() -> ConfigDict:
    """Minutes on one core: a larger batch and rate, more augmentation, and hard negatives."""
    config = a3net_paper()
    config.model.update(normalise=True, output_gain=0.1)
    config.recognition.update(per_sample=8, zoom=1.15)
    config.patches.update(per_sample=3, block=2, background=0.0, hard_negatives=2, scene=26)
    config.augment.update(zoom=1.4, aspect=1.2, rotation=10.0, light=1.0, blur=1.0, backdrop=0.5)
    config.loss.update(box_weight=4.0, background_weight=3.0)
    config.predict.min_score = 0.2
    config.optimizer.update(learning_rate=2e-3, schedule="linear", warmup_steps=100)
    config.optimizer.update(weight_decay=0.1, clip_norm=2.0, ema=0.998, orthogonal=True)
    config.train.update(batch_size=8, epochs=15.0, evaluations=4, patience=0, log_every=50)
    return config


PRESETS = {make.__name__: make for make in (ssod_small, ssod_dino, ssod_medium, ssod, ssod_paper, a3net, a3net_paper)}


def preset(name: str) -> ConfigDict:
    """Locked, so that assigning to a misspelt key is an error."""
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return with_flexible_keys(with_part_settings(PRESETS[name]())).lock()
