"""Traffic signs of 30 to 85 pixels in GTSDB's four groups. `--data` is a folder with gt.txt and the frames."""

from ml_collections import ConfigDict

from ssod_jax import preset

GROUPS = {
    "prohibitory": (0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 15, 16),
    "danger": (11, *range(18, 32)),
    "mandatory": range(33, 41),
    "other": (6, 12, 13, 14, 17, 32, 41, 42),
}


def get_config() -> ConfigDict:
    config = preset("a3net")
    config.data.classes = tuple(f"{group}={'+'.join(map(str, signs))}" for group, signs in GROUPS.items())
    config.data.holdout = 0.2
    config.augment.flip = True  # A mirrored sign stays in its group.
    config.train.update(epochs=300.0, evaluations=1)
    return config
