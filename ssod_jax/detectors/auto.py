"""Settling a config before training. What `auto` becomes depends on the training labels, never on the machine."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from ml_collections import ConfigDict

from ssod_jax.boxes import sizes
from ssod_jax.config.limits import AUTO
from ssod_jax.config.overrides import flatten, override, run_config
from ssod_jax.data.depth import measured_pixel_range
from ssod_jax.detectors import build_detector
from ssod_jax.errors import UserError
from ssod_jax.inference.inputs import height_and_width
from ssod_jax.registry import drop_unchosen_settings
from ssod_jax.types import Example

log = logging.getLogger(__name__)

ARCHITECTURE = ("model.", "recognition.layers", "backbone.", "attention.", "head.", "family.")
"""The keys that `init_from` takes from its run, but for those about freezing."""
WITHOUT_DATA = {
    "data.image_size": 320,
    "data.crop_size": 0,
    "augment.flip": True,
    "predict.max_detections": 100,
    "predict.candidates": 128,
    "train.epochs": 12.0,
}
GRAIN = 32
LEAST_SIDE, MOST_SIDE = 320, 8192
SMALL_OBJECT = 17
"""Images are scaled so that three quarters of each class are this many pixels across, but never enlarged for it."""
RARE = 10
"""A class with fewer objects says too little about sizes."""
LEAST_CROP, MOST_CROP, MOSTLY = 320, 640, 0.8
LEAST_UNPADDED_CROP = 224
"""A smaller one would cut up the objects for little gain in speed."""
TRAINED_PIXELS = 36_000 * 320**2
"""What a run sees in all, unless that would be fewer or more epochs than these."""
LEAST_EPOCHS, MOST_VIEWS = 6, 150
HANDED = re.compile(
    r"left|right|clockwise|izquierd|derech|gauche|droit|links|rechts|sinistr|destr|esquerd|direit|лев|прав|[左右좌우←→↰↱↺↻]"
    r"|(?<![a-z])(l|r|lh|rh|lt|rt|cw|ccw|east|west)(?![a-z])|(east|west)bound|^[^\W_]$|^\d+$"
)
"""Names that a mirror may turn into another class: sides and turns, single characters, and bare numbers."""


def without_data(config: ConfigDict) -> ConfigDict:
    """With plain values for `auto`, so that a config can be checked, or a network built, before any data is read."""
    return override(config, {key: value for key, value in WITHOUT_DATA.items() if key in _open_keys(config)})


def _open_keys(config: ConfigDict) -> set[str]:
    return {key for key, value in flatten(config).items() if value == AUTO}


def handed_classes(classes: Sequence[str]) -> list[str]:
    return [name for name in classes if HANDED.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())]


def _rounded_up(pixels: float) -> int:
    return GRAIN * math.ceil(pixels / GRAIN - 0.1)


class _Shapes:
    """The sizes of a split's images, and of its objects with the image and the class of each."""

    def __init__(self, examples: Sequence[Example]) -> None:
        usable = [example.trainable for example in examples]
        self.images: Float[np.ndarray, "images 2"] = np.array([(e.width, e.height) for e in examples], float)
        self.counts: Int[np.ndarray, " images"] = np.array([mask.sum() for mask in usable])
        self.objects = sizes(np.concatenate([example.boxes for example in examples]))[np.concatenate(usable)]
        self.labels = np.concatenate([example.labels for example in examples])[np.concatenate(usable)]

    def image_size(self) -> tuple[int, int]:
        longer = self.images.max(axis=1)
        shares = np.sqrt(self.objects.prod(axis=1)) / longer.repeat(self.counts)
        common = np.flatnonzero(np.bincount(self.labels) >= RARE)
        small = min([np.quantile(shares[self.labels == label], 0.25) for label in common] or [np.median(shares)])
        # Wide enough for nine images in ten, so that a few turned ones do not make every input square.
        shape = np.quantile(self.images / longer[:, None], 0.9, axis=0)
        side = min(SMALL_OBJECT / small, np.median(longer), MOST_SIDE)
        width, height = shape * max(side, LEAST_SIDE / math.sqrt(shape.prod()))
        return _rounded_up(height), _rounded_up(width)

    def crop_size(self, height: int, width: int) -> int:
        """Room for nineteen objects in twenty, but no more pixels than an image has without its padding. It is 0 if
        that is most of the input anyway."""
        scales = (np.array([width, height]) / self.images).min(axis=1)
        objects = self.objects.max(axis=1) * scales.repeat(self.counts)
        side = _rounded_up(np.clip(1.25 * np.quantile(objects, 0.95), LEAST_CROP, MOST_CROP))
        filled = np.median(self.images.prod(axis=1) * scales**2)
        if filled < MOSTLY * height * width:
            side = min(side, max(GRAIN * int(math.sqrt(filled) / GRAIN), LEAST_UNPADDED_CROP))
        return side if min(side, height) * min(side, width) < MOSTLY * height * width else 0


def chosen_from_data(config: ConfigDict, classes: Sequence[str], examples: Sequence[Example]) -> dict[str, Any]:
    """A value for each key of `WITHOUT_DATA` that is `auto`."""
    wanted = _open_keys(config) & WITHOUT_DATA.keys()
    if not wanted:
        return {}
    shapes, data = _Shapes(examples), config.data
    size = shapes.image_size() if data.image_size == AUTO else data.image_size
    (height, width), crop = height_and_width(size), data.get("crop_size", 0)
    crop = shapes.crop_size(height, width) if crop == AUTO else crop
    pixels = min(crop or height, height) * min(crop or width, width)
    epochs = min(TRAINED_PIXELS / pixels / len(examples), MOST_VIEWS * height * width / pixels)
    chosen = {
        "data.image_size": size,
        "data.crop_size": crop,
        "augment.flip": not handed_classes(classes),
        "predict.max_detections": int(np.clip(100 * math.ceil(1.5 * shapes.counts.max() / 100), 100, 10_000)),
        # Several cells answer for each object.
        "predict.candidates": min(max(_rounded_up(12 * np.quantile(shapes.counts, 0.99)), 128), 4096),
        "train.epochs": float(max(round(epochs), LEAST_EPOCHS)),
    }
    return {key: value for key, value in chosen.items() if key in wanted}


def _architecture(config: ConfigDict, other: Mapping[str, Any]) -> dict[str, Any]:
    if other["detector"] != config.detector:
        raise UserError(f"{config.init_from} is a run of {other['detector']}. Add --config={config.init_from}.")
    own = flatten(config)
    keys = (key for key in other if key.startswith(ARCHITECTURE) and not key.startswith("model.frozen"))
    return {key: other[key] for key in keys if other[key] != own.get(key)}


def resolve(
    config: ConfigDict, classes: Sequence[str], examples: Sequence[Example], stored: Mapping[str, Any] | None = None
) -> ConfigDict:
    """The config as a run stores it: with the architecture of `init_from`, and with values for `auto`.

    A run that is being continued keeps the choices in its `stored` config.
    """
    wanted, chosen = _open_keys(config), {}
    if config.init_from:
        taken = _architecture(config, stored or flatten(run_config(config.init_from)))
        config = override(config, taken)
        if told := {key: value for key, value in taken.items() if key not in wanted}:
            log.info("From %s: %s.", config.init_from, _listed(told))
    if not stored:
        chosen = chosen_from_data(config, classes, examples)
        if "data.pixel_range" in wanted and (pixel_range := measured_pixel_range(examples)):
            chosen["data.pixel_range"] = pixel_range
        unused = ["train.epochs"] if config.train.steps or config.train.minutes else []
        if told := {key: value for key, value in chosen.items() if key not in unused}:
            log.info("Chosen from the data: %s.", _listed(told))
        if chosen.get("augment.flip") is False:
            log.info("Images are not mirrored, which might turn %r into another class.", handed_classes(classes)[0])
    values = stored or chosen | build_detector(override(config, chosen), classes).resolved(config, examples)
    return drop_unchosen_settings(override(config, {key: values[key] for key in _open_keys(config) & values.keys()}))


def _listed(settings: Mapping[str, Any]) -> str:
    written = {key: ",".join(map(str, value)) if isinstance(value, tuple) else value for key, value in settings.items()}
    return ", ".join(f"{key}={value}" for key, value in written.items())
