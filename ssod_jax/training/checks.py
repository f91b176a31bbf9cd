"""What can be found wrong with a config before any data is read or code compiled."""

import math

from ml_collections import ConfigDict

from ssod_jax.config.limits import check_limits, choice
from ssod_jax.config.overrides import check_placeholders
from ssod_jax.detectors import build_detector
from ssod_jax.errors import UserError
from ssod_jax.nn.kernels.compute import PORTABLE, PRECISIONS
from ssod_jax.registry import CALLBACKS, OPTIMIZERS
from ssod_jax.training.schedule import DECAYS

LIMITS = {
    "seed": (0, 2**31 - 1),
    "data.holdout": (0, 0.99),
    "optimizer.learning_rate": (1e-12, math.inf),
    "optimizer.warmup_steps": (0, math.inf),
    "optimizer.weight_decay": (0, math.inf),
    "optimizer.clip_norm": (0, math.inf),
    "optimizer.ema": (0, 0.999999),
    "train.steps": (0, 2**31 - 1),
    "train.minutes": (0, math.inf),
    "train.epochs": (1e-3, math.inf),
    "train.batch_size": (1, math.inf),
    "train.accumulate": (1, math.inf),
    "train.evaluations": (1, math.inf),
    "train.val_images": (0, math.inf),
    "train.patience": (0, math.inf),
    "train.log_every": (1, math.inf),
    "train.keep": (1, math.inf),
}


def check_config(config: ConfigDict) -> None:
    """Building the detector checks its own keys."""
    check_training_keys(config)
    build_detector(config, ("object",), PORTABLE)


def check_training_keys(config: ConfigDict) -> None:
    check_placeholders(config)
    check_limits(config, LIMITS)
    choice(config, "optimizer.schedule", DECAYS)
    choice(config, "train.precision", PRECISIONS)
    if config.train.batch_size % config.train.accumulate:
        raise UserError(f"train.accumulate ({config.train.accumulate}) must divide train.batch_size.")
    OPTIMIZERS.chosen(config)
    CALLBACKS.chain(config)
