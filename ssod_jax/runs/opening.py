"""A predictor from any kind of model. Each kind imports only what it needs: an exported file runs without JAX."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssod_jax.config.ready import is_exported, located, ready_names
from ssod_jax.errors import UserError
from ssod_jax.inference.predictor import Predictor


def open_model(model: Path, checkpoint: str | int, config: Mapping[str, Any]) -> Predictor:
    if is_exported(model):
        if checkpoint != "best":
            raise UserError(f"{model} holds one set of weights. Choose the checkpoint when exporting.")
        from ssod_jax.inference.onnx import open_exported

        return open_exported(model, config)
    if not located(model).exists():
        ready = "".join(f" {name} is ready-trained." for name in ready_names())
        raise UserError(f"No run folder or exported file at {model}.{ready}")
    from ssod_jax.runs.compiled import CompiledRun

    return CompiledRun(located(model), checkpoint, config).predictor()
