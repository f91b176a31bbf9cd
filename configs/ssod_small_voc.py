"""`ssod_small` on VOC2007: a long run on a GPU, taught by `ssod_dino_voc`. All of the backbone but its stem learns."""

from ml_collections import ConfigDict

from ssod_jax import preset


def get_config() -> ConfigDict:
    config = preset("ssod_small")
    config.data.update(source="VOCdevkit/VOC2007", train_split="trainval", val_split="holdout", holdout=0.03)
    config.data.update(image_size=352, crop_size=0)
    config.model.update(frozen_stages=1, frozen_norm=False)
    config.augment.update(zoom=(0.55, 1.7), colour=0.8, mosaic=0.5)
    config.optimizer.update(learning_rate=6e-3, backbone_rate=0.06, warmup_steps=200)
    config.train.update(epochs=200.0, batch_size=64, evaluations=1, log_every=100, teacher="ssod_dino_voc")
    return config
