"""GTSRB's 43 traffic signs, from luminance alone. `--data` is the folder that holds Final_Training and Final_Test."""

from ml_collections import ConfigDict

from ssod_jax import preset


def get_config() -> ConfigDict:
    config = preset("a3net")
    config.data.holdout = 0.05
    config.optimizer.orthogonal = False  # With kernels this wide it would double the time of a step.
    config.train.update(epochs=8.0, evaluations=1)
    return config
