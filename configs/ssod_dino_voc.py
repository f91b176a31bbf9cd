"""`ssod_dino` on VOC2007: a frozen DINOv2 base on a GPU, so with full augmentation."""

from ml_collections import ConfigDict

from ssod_jax import preset


def get_config() -> ConfigDict:
    config = preset("ssod_dino")
    config.data.update(source="VOCdevkit/VOC2007", train_split="trainval", val_split="holdout", holdout=0.03)
    config.data.update(image_size=512, crop_size=0)
    config.model.backbone = "dinov2_base"
    config.augment.update(zoom=(0.55, 1.6), colour=0.5, mosaic=0.25)
    config.optimizer.update(learning_rate=5e-3, warmup_steps=100)
    config.train.update(epochs=40.0, batch_size=32, evaluations=1, val_images=0, log_every=100, features="live")
    return config
