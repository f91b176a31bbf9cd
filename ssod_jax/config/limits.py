"""Refusing config values that a builder or the trainer cannot use, by the key's name."""

import math
from collections.abc import Collection, Mapping

from ml_collections import ConfigDict, FieldReference

from ssod_jax.errors import UserError, unknown

AUTO = "auto"
FLEXIBLE_KEYS: dict[str, tuple[type, ...]] = {
    "data.image_size": (int, tuple),
    "data.crop_size": (int,),
    "data.pixel_range": (tuple,),
    "augment.flip": (bool,),
    "model.pixel_mean": (tuple,),
    "model.pixel_std": (tuple,),
    "optimizer.backbone_limit": (float,),
    "predict.candidates": (int,),
    "predict.tile": (int,),
    "train.epochs": (float,),
    "predict.max_detections": (int,),
}
"""Keys that hold `AUTO` or a value of one of these types. Every other key keeps the type that it starts with."""


def with_flexible_keys(config: ConfigDict) -> ConfigDict:
    """Lifts ml-collections' type check from `FLEXIBLE_KEYS`, in place."""
    for key in FLEXIBLE_KEYS:
        group, leaf = key.split(".")
        if leaf in config.get(group, ()):
            config[group][leaf] = FieldReference(config[key], field_type=object)
    return config


def check_limits(config: ConfigDict, limits: Mapping[str, tuple[float, float]]) -> None:
    """`limits` gives each key's least and most. For a key that holds a list, they apply to each entry."""
    for key, (least, most) in limits.items():
        if key in FLEXIBLE_KEYS and config[key] == AUTO:
            continue
        values = config[key] if isinstance(config[key], tuple) else (config[key],)
        if not all(isinstance(value, int | float) and least <= value <= most for value in values):
            allowed = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
            raise UserError(f"{key} must be {allowed}, not {config[key]}.")


def choice(config: ConfigDict, key: str, choices: Collection[str]) -> str:
    if config[key] not in choices:
        raise unknown(key, config[key], choices)
    return config[key]
