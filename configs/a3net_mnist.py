"""Handwritten digits. `--data` is a folder with MNIST's four IDX files, or `tfds:mnist`."""

from ml_collections import ConfigDict

from ssod_jax import preset


def get_config() -> ConfigDict:
    config = preset("a3net")
    config.data.holdout = 0.034  # About 2,000 images, as in the paper.
    config.augment.update(light=0.0, blur=0.0)
    config.optimizer.orthogonal = False  # With kernels this wide it would double the time of a step.
    config.train.update(epochs=10.0, evaluations=1)
    return config
