"""Which learning rate and loss weights suit the tuned SSOD? The search sees held-out training images only."""

from ml_collections import ConfigDict
from optuna.distributions import BaseDistribution, FloatDistribution

from ssod_jax import preset

TRIALS = 30


def get_config() -> ConfigDict:
    config = preset("ssod")
    config.data.update(source="tfds:voc/2012", val_split="holdout")
    config.train.update(epochs=20.0, evaluations=4, val_images=0)
    return config


def space() -> dict[str, BaseDistribution]:
    return {
        "optimizer.learning_rate": FloatDistribution(1e-4, 5e-3, log=True),
        "optimizer.backbone_rate": FloatDistribution(0.02, 1.0, log=True),
        "loss.box_weight": FloatDistribution(0.5, 8.0, log=True),
        "loss.segmentation_weight": FloatDistribution(0.1, 4.0, log=True),
    }
