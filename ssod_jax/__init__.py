"""Object detection in JAX. Importing this package is quick: each function loads what it needs."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ssod_jax.errors import UserError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from ssod_jax.inference.predictor import Predictor
    from ssod_jax.runs.run import Run

__all__ = ["UserError", "load", "preset", "train"]


def preset(name: str = "ssod_small") -> ConfigDict:
    """A fresh config to adjust and pass to `train`."""
    from ssod_jax.config.presets import preset

    return preset(name)


def train(config: ConfigDict, workdir: str | Path) -> Run:
    """Trains in `workdir`, continuing the run that is there if it was interrupted."""
    from ssod_jax.training.train import train

    return train(config, Path(workdir))


def load(model: str | Path, checkpoint: str | int = "best") -> Predictor:
    """Opens a run folder or an exported file. Call the result on a path, an array, a PIL image or a list of them."""
    if Path(model).is_file():
        if checkpoint != "best":
            raise UserError(f"{model} holds one set of weights. Choose the checkpoint when exporting.")
        from ssod_jax.inference.onnx import open_exported

        return open_exported(Path(model))
    if not Path(model).exists():
        raise UserError(f"No run folder or exported file at {model}.")
    from ssod_jax.runs.run import Run

    return Run.open(model).predictor(checkpoint)
