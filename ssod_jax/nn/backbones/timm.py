"""What the ImageNet backbones share: stages that freeze in order, and weights in files with timm's names."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import unflatten_dict
from safetensors import SafetensorError
from safetensors.numpy import load_file

from ssod_jax.errors import UserError
from ssod_jax.nn.backbones.base import Backbone
from ssod_jax.nn.kernels.compute import PORTABLE, Compute

FULL_WIDTH = 64
CLASSIFIER = ("fc", "classifier", "conv_head", "norm_head")
NORM_ARRAYS = {
    "weight": ("params", "scale"),
    "bias": ("params", "bias"),
    "running_mean": ("batch_stats", "mean"),
    "running_var": ("batch_stats", "var"),
}


def locate(weights: str, file: str = "model.safetensors") -> str:
    """A local file, or else a file of a Hugging Face model, downloaded once."""
    if Path(weights).is_file():
        return weights
    if weights.endswith(".safetensors"):
        raise UserError(f"No weights file at {weights}.")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(weights, file)
        return cached if isinstance(cached, str) else hf_hub_download(weights, file)
    except Exception as error:  # The Hub client's network errors share no base class.
        raise UserError(
            f"Could not download {file} of the backbone weights {weights!r} ({type(error).__name__}). Point at a local "
            "file with --config.model.weights=FILE.safetensors, or train from scratch with --config.model.weights=none."
        ) from error


def read_weights(weights: str) -> dict[str, np.ndarray]:
    try:
        return load_file(locate(weights))
    except SafetensorError as error:
        raise UserError(f"{weights} is not a safetensors file: {error}") from error


def described(weights: str) -> dict[str, Any]:
    """What the `config.json` beside the weights says of them: timm's "architecture", "mean" and "std"."""
    path = Path(weights).with_name("config.json") if Path(weights).is_file() else Path(locate(weights, "config.json"))
    try:
        config = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from error
    return config | config["pretrained_cfg"] if "pretrained_cfg" in config else {}


class TimmBackbone(Backbone):
    """Its layers are named `stem`, and `stageS_B` for block B of stage S."""

    variant: str = ""
    compute: Compute = PORTABLE
    width: int = FULL_WIDTH
    """Scales every layer. Trained weights fit only the full width."""

    strides = (4, 8, 16, 32)

    @property
    def architecture(self) -> str:
        """timm's name for it."""
        return self.variant

    def layer_of(self, name: str) -> tuple[str, ...] | None:
        """The `ConvNorm` that holds this module of a timm file: None if there is none, and () if it is left out."""
        raise NotImplementedError

    def is_frozen(self, path: tuple[str, ...]) -> bool:
        stage = 0 if path[0] == "stem" else int(path[0].removeprefix("stage").partition("_")[0])
        return stage < self.frozen.stages or (self.frozen.norms and "norm" in path)

    def updates_norm(self, block: str, train: bool) -> bool:
        return train and not self.is_frozen((block, "norm"))

    def load(self, weights: str) -> dict[str, Any]:
        def misfit(why: str) -> UserError:
            cure = "Set model.backbone to match, or model.weights=auto."
            return UserError(f"{weights} does not fit the model, a {self.variant}: {why}. {cure}")

        arrays = read_weights(weights)
        # Some architectures differ only in layers that have no weights.
        named = None if weights in self.published_weights().values() else described(weights).get("architecture")
        if named not in (None, self.architecture):
            raise misfit(f"it is a {named}")
        variables: dict[tuple[str, ...], np.ndarray] = {}
        for name, array in arrays.items():
            module, _, leaf = name.rpartition(".")
            layer = () if module in CLASSIFIER or leaf == "num_batches_tracked" else self.layer_of(module)
            if layer is None or (layer and leaf not in NORM_ARRAYS):
                raise misfit(f"it has {name}")
            if layer and array.ndim == 4:
                kernel = array.transpose(2, 3, 1, 0).astype(np.float32, order="C")
                variables["params", *layer, "conv", "kernel"] = kernel
            elif layer:
                collection, key = NORM_ARRAYS[leaf]
                variables[collection, *layer, "norm", key] = array.astype(np.float32)
        if not variables:
            raise misfit("it has none of its layers")
        return unflatten_dict(variables)
