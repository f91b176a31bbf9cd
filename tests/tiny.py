"""Configs small enough to train in seconds, through the same code as the real ones."""

from ssod_jax import preset
from ssod_jax.config.overrides import override

TINY = {
    "data.source": "scenes:8",
    "data.image_size": 64,
    "model.backbone": "resnet10",
    "model.backbone_width": 8,
    "model.weights": "none",
    "model.down_width": 16,
    "model.down_repeats": (),
    "model.up_width": 24,
    "model.segmentation_width": 8,
    "optimizer.learning_rate": 1e-2,
    "optimizer.head_rate": 0.3,
    "optimizer.orthogonal": False,
    "optimizer.warmup_steps": 4,
    "train.batch_size": 4,
    "train.steps": 10,
    "train.evaluations": 2,
    "train.log_every": 2,
    "train.precision": "float32",
}


def tiny_config(overrides=None, base="ssod_small"):
    return override(preset(base), TINY | (overrides or {}))


def tiny_flags(overrides=None):
    """The same, for `ssod train`."""
    return [f"--config.{key}={value}" for key, value in (TINY | (overrides or {})).items()]
