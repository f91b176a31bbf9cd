"""The SSOD paper's COCO 2014 setting: learn from train, and report on val with `ssod evaluate RUN --split=val`."""

from ml_collections import ConfigDict

from ssod_jax import preset


def get_config() -> ConfigDict:
    config = preset("ssod_paper")
    config.data.source = "tfds:coco/2014"
    config.data.val_split = "holdout"  # Val gives the reported figure, so it must not choose the checkpoint.
    config.data.holdout = 0.02
    config.predict.metric = "coco_ap"
    config.train.epochs = 60.0  # Fourteen times VOC2012's images need fewer passes.
    config.train.val_images = 2000
    return config
