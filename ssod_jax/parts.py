"""All that a user's own part, or training loop, needs from the package. docs/extending.md shows how they fit."""

from ssod_jax import boxes
from ssod_jax.config.overrides import flatten
from ssod_jax.config.presets import box_config
from ssod_jax.data.augment import View
from ssod_jax.data.pipeline import Batches
from ssod_jax.data.sources import open_dataset
from ssod_jax.detectors import build_detector
from ssod_jax.detectors.auto import resolve
from ssod_jax.detectors.base import BoxDetector, Detector, box_settings
from ssod_jax.detectors.forward import predictor_of
from ssod_jax.detectors.ssod.heads.base import Grid, Head, Pyramid
from ssod_jax.evaluation.scoring import score
from ssod_jax.inference.spec import ModelSpec
from ssod_jax.nn.backbones.base import Backbone
from ssod_jax.nn.conv import Conv
from ssod_jax.registry import ATTENTION, AUGMENTATIONS, BACKBONES, CALLBACKS, DETECTORS, HEADS, OPTIMIZERS
from ssod_jax.training.callbacks import Callback
from ssod_jax.training.state import starting_variables
from ssod_jax.training.validation import Validated

__all__ = [
    "ATTENTION",
    "AUGMENTATIONS",
    "BACKBONES",
    "CALLBACKS",
    "DETECTORS",
    "HEADS",
    "OPTIMIZERS",
    "Backbone",
    "Batches",
    "BoxDetector",
    "Callback",
    "Conv",
    "Detector",
    "Grid",
    "Head",
    "ModelSpec",
    "Pyramid",
    "Validated",
    "View",
    "box_config",
    "box_settings",
    "boxes",
    "build_detector",
    "flatten",
    "open_dataset",
    "predictor_of",
    "resolve",
    "score",
    "starting_variables",
]
