"""Reading the config that a run or a sweep stored, which may lack keys added since."""

from collections.abc import Mapping
from typing import Any

ADDED_KEYS: dict[str, dict[str, Any]] = {
    "every detector": {
        "data.pixel_range": (0, 65536),
        "train.callbacks": (),
        "optimizer.name": "adamw",
    },
    "ssod": {
        "data.resize": "stretch",
        "data.crop_size": 0,
        "model.pixel_mean": (0.485, 0.456, 0.406),
        "model.pixel_std": (0.229, 0.224, 0.225),
        "model.finest_stride": 8,
        "optimizer.backbone_limit": 0.0,
        "augment.least_visible": 0.0,
        "augment.chain": ("flip", "colour"),
        "train.features": "live",
        "train.store_gb": 20.0,
        "predict.candidates": 128,
        "predict.tile": 0,
        "predict.tile_overlap": 0.25,
    },
    "adamw": {"optimizer.adamw.b1": 0.9, "optimizer.adamw.b2": 0.999},
    "aligned": {"head.aligned.cells": 6},
    "mobilenetv4_small": {"backbone.mobilenetv4_small.frozen_entry": False},
}
"""For each key added since format 1, the value that keeps an earlier run's behaviour. It is rarely the default."""


def completed(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config, by dotted key, with every key that it is too old to have."""
    parts = (stored.get(key, "") for key in ("detector", "model.backbone", "model.head"))
    groups = ("every detector", *parts, stored.get("optimizer.name", "adamw"))
    return {key: value for group in groups for key, value in ADDED_KEYS.get(group, {}).items()} | dict(stored)
