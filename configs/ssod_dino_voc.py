"""The ready-trained `ssod_dino_voc`: `ssod_dino` on VOC2007 trainval, from stored features."""

from ml_collections import ConfigDict

from ssod_jax import preset


def get_config() -> ConfigDict:
    config = preset("ssod_dino")
    config.data.update(source="VOCdevkit/VOC2007", train_split="trainval", val_split="holdout", holdout=0.03)
    config.data.update(image_size=320, crop_size=256)
    config.train.update(steps=3000, evaluations=1, val_images=0, log_every=100)
    return config
