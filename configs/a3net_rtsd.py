"""The paper's detection task: 30 types of Russian traffic sign, 30 to 85 pixels. Not measured on RTSD itself.

`--data` is a folder with the frames and RTSD's CSV of boxes.
"""

from ml_collections import ConfigDict

from ssod_jax import preset


def get_config() -> ConfigDict:
    config = preset("a3net")
    config.data.classes = ("top:30",)  # The paper does not name its types.
    config.data.holdout = 0.05
    config.patches.cache_mb = 6000
    config.train.update(epochs=20.0, evaluations=20, patience=5)
    return config
