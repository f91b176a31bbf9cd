"""The ready-trained `ssod_small_voc`: `ssod_small` on VOC2007 trainval, for longer and with more augmentation."""

from ml_collections import ConfigDict

from ssod_jax import preset


def get_config() -> ConfigDict:
    config = preset("ssod_small")
    config.data.update(source="VOCdevkit/VOC2007", train_split="trainval", val_split="holdout", holdout=0.03)
    config.data.update(image_size=320, crop_size=256)
    config.augment.update(zoom=(0.65, 1.45), colour=0.4)
    config.optimizer.update(learning_rate=8e-3, backbone_rate=0.0125, warmup_steps=60)
    config.train.update(steps=3800, batch_size=16, evaluations=1, val_images=0, log_every=100)
    return config
