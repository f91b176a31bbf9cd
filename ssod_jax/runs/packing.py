"""Packing a run's config, classes, threshold and weights into the one file of a ready-trained detector."""

import logging
from pathlib import Path

import msgspec
import numpy as np
from flax.traverse_util import flatten_dict
from safetensors.numpy import save

from ssod_jax.config.limits import AUTO
from ssod_jax.config.overrides import flatten, unflatten
from ssod_jax.config.presets import base_config
from ssod_jax.detectors import build_detector
from ssod_jax.errors import UserError
from ssod_jax.inference.settings import narrowed
from ssod_jax.io.files import write_atomically
from ssod_jax.runs.manifest import IMAGES_FILE, MANIFEST_FILE, read_manifest, read_seen_images
from ssod_jax.runs.run import RECORD_FILE, SUMMARY_FILE, Run

log = logging.getLogger(__name__)

PLACES = ("init_from", "data.source", "data.masks", "data.train_split", "data.val_split", "data.holdout")
LOCAL_KEYS = (*PLACES, "data.workers", "train.callbacks")
"""They describe one machine or one dataset's layout, so they go back to their defaults."""


def _portable(run: Run) -> dict[str, object]:
    """A local file of backbone weights is taken for a copy of the published ones."""
    config, defaults = flatten(run.config), flatten(base_config(run.config.detector))
    config |= {key: defaults[key] for key in LOCAL_KEYS}
    if "train.features" in config:
        config["train.features"] = AUTO
    if (weights := config.get("model.weights", "")).endswith(".safetensors") or Path(weights).is_file():
        log.warning("The file names the backbone's published weights in place of %s.", weights)
        config["model.weights"] = AUTO
    return {key: value for key, value in config.items() if not key.startswith("callback.")}


def _published(run: Run, arrays: dict[str, np.ndarray]) -> set[str]:
    """The arrays of a wholly frozen backbone that still have their published values."""
    backbone = [tuple(name.split("/")[1:]) for name in arrays if name.startswith("params/backbone/")]
    if not backbone or any(map(run.detector.rate_scale, backbone)):
        return set()
    at_hand = Path(run.config.model.weights).is_file()  # Where the run was trained, the Hub may be out of reach.
    detector = run.detector if at_hand else build_detector(unflatten(_portable(run)), run.classes)
    published = flatten_dict(detector.pretrained(), sep="/")
    return {name for name, array in published.items() if np.array_equal(_stored(name, array), arrays.get(name, ()))}


def _stored(name: str, array: np.ndarray) -> np.ndarray:
    """BatchNorm's variances need more range than half precision has, and are few."""
    with np.errstate(over="ignore"):
        return np.array(array, np.float16 if name.startswith("params/") else array.dtype, order="C")


def pack(run: Run, target: Path, checkpoint: str | int = "best", threshold: float | None = None) -> None:
    variables, spec = run.restore(checkpoint)
    arrays = {name: _stored(name, array) for name, array in flatten_dict(variables, sep="/").items()}
    if overflown := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
        raise UserError(f"{overflown[0]} does not fit in half precision.")
    files = {
        MANIFEST_FILE: msgspec.structs.replace(read_manifest(run.path), config=_portable(run)),
        IMAGES_FILE: read_seen_images(run.path),
        SUMMARY_FILE: run.summary,
        RECORD_FILE: {"threshold": narrowed(spec, threshold, None).threshold},
    }
    metadata = {name: msgspec.json.encode(content).decode() for name, content in files.items() if content}
    own = arrays.keys() - _published(run, arrays)
    target.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(target, save({name: arrays[name] for name in own}, metadata))
