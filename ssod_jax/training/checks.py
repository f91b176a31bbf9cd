"""What can be found wrong with a config before any data is read or code compiled."""

from ml_collections import ConfigDict

from ssod_jax.detectors import build_detector
from ssod_jax.errors import UserError, unknown
from ssod_jax.nn.compute import PORTABLE, PRECISIONS
from ssod_jax.training.schedule import DECAYS

POSITIVE = (
    "train.batch_size",
    "train.accumulate",
    "train.evaluations",
    "train.log_every",
    "train.keep",
    "train.epochs",
    "optimizer.learning_rate",
)
NOT_NEGATIVE = (
    "seed",
    "train.steps",
    "train.minutes",
    "train.val_images",
    "train.patience",
    "optimizer.warmup_steps",
    "optimizer.weight_decay",
    "optimizer.clip_norm",
)


def check_config(config: ConfigDict) -> None:
    for key in POSITIVE:
        if not config[key] > 0:
            raise UserError(f"{key} must be above 0, not {config[key]}.")
    for key in NOT_NEGATIVE:
        if not config[key] >= 0:
            raise UserError(f"{key} must be 0 or more, not {config[key]}.")
    for key in ("optimizer.ema", "data.holdout"):
        if not 0 <= config[key] < 1:
            raise UserError(f"{key} must be at least 0 and below 1, not {config[key]}.")
    for key, choices in (("optimizer.schedule", DECAYS), ("train.precision", PRECISIONS)):
        if config[key] not in choices:
            raise unknown(key, config[key], choices)
    if config.train.batch_size % config.train.accumulate:
        raise UserError(f"train.accumulate ({config.train.accumulate}) must divide train.batch_size.")
    build_detector(config, ("object",), PORTABLE)
