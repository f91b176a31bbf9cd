"""Reads a backbone's weights from a safetensors file with torchvision's and timm's names."""

from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import unflatten_dict
from safetensors import SafetensorError
from safetensors.numpy import load_file

from ssod_jax.errors import UserError
from ssod_jax.nn.backbones.base import Backbone

ALTERNATIVES = (
    "Point at a local file with --config.model.weights=FILE.safetensors, "
    "or train from scratch with --config.model.weights=none."
)
NORM_ARRAYS = {
    "weight": ("params", "scale"),
    "bias": ("params", "bias"),
    "running_mean": ("batch_stats", "mean"),
    "running_var": ("batch_stats", "var"),
}


def locate(weights: str) -> str:
    """A local file, or else a Hugging Face model, downloaded once."""
    if Path(weights).is_file():
        return weights
    if weights.endswith(".safetensors"):
        raise UserError(f"No weights file at {weights}.")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(weights, "model.safetensors")
        return cached if isinstance(cached, str) else hf_hub_download(weights, "model.safetensors")
    except Exception as error:  # The Hub client's network errors share no base class.
        cause = type(error).__name__
        raise UserError(f"Could not download the backbone weights {weights!r} ({cause}). {ALTERNATIVES}") from error


def load_weights(weights: str, backbone: Backbone) -> dict[str, Any]:
    """The backbone's "params" and "batch_stats"."""
    try:
        arrays = load_file(locate(weights))
    except SafetensorError as error:
        raise UserError(f"{weights} is not a safetensors file: {error}") from error
    variables: dict[tuple[str, ...], np.ndarray] = {}
    for name, array in arrays.items():
        module, _, leaf = name.rpartition(".")
        if leaf not in NORM_ARRAYS or not (layer := backbone.layer_of(module)):
            continue
        if array.ndim == 4:
            variables["params", *layer, "conv", "kernel"] = array.transpose(2, 3, 1, 0).astype(np.float32, order="C")
        else:
            collection, key = NORM_ARRAYS[leaf]
            variables[collection, *layer, "norm", key] = array.astype(np.float32)
    if not any(path[1].startswith("stage") for path in variables):
        raise UserError(f"{weights} does not fit the model, a {backbone.variant}. Set model.backbone to match it.")
    return unflatten_dict(variables)
