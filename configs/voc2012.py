"""The SSOD paper's VOC2012 setting: learn from train, and report on val with `ssod evaluate RUN --split=val`."""

from ml_collections import ConfigDict

from ssod_jax import preset


def get_config() -> ConfigDict:
    config = preset("ssod_paper")
    config.data.source = "tfds:voc/2012"
    config.data.val_split = "holdout"  # Val gives the reported figure, so it must not choose the checkpoint.
    config.data.holdout = 0.05
    return config
