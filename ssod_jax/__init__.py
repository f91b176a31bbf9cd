"""Object detection in JAX. Importing this package is quick: each function loads what it needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ssod_jax.errors import UserError
from ssod_jax.process import configure_process

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from ssod_jax.inference.predictor import Predictor
    from ssod_jax.runs.run import Run

__all__ = ["Run", "UserError", "configure_process", "evaluate", "export", "load", "preset", "train"]


def __getattr__(name: str) -> Any:
    if name == "Run":
        from ssod_jax.runs.run import Run

        return Run
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def preset(name: str = "ssod_small") -> ConfigDict:
    """A fresh config to adjust and pass to `train`.

    >>> config = preset("ssod_small")
    >>> config.model.backbone, config.train.minutes = "resnet18", 5
    >>> config.train.minutes
    5.0
    """
    from ssod_jax.config.presets import preset

    return preset(name)


def train(config: ConfigDict, workdir: str | Path) -> Run:
    """Trains in `workdir`, continuing the run that is there if it was interrupted."""
    from ssod_jax.training.train import train

    return train(config, Path(workdir))


def load(
    model: str | Path,
    checkpoint: str | int = "best",
    *,
    threshold: float | None = None,
    classes: str | Sequence[str] | None = None,
    config: Mapping[str, Any] | None = None,
) -> Predictor:
    """Opens a model. Call the result on a path, an array, a PIL image or a list of them.

    Args:
        model: a run's folder, an exported file, or the name of a ready-trained detector.
        checkpoint: "best", "last" or a step.
        threshold: the least score shown, in place of the one that validation chose.
        classes: the only classes to find. Their labels keep their numbers.
        config: new values for `data.image_size` and `predict.*`, by dotted key.
    """
    from ssod_jax.inference.settings import narrowed
    from ssod_jax.runs.opening import open_model

    predictor = open_model(Path(model), checkpoint, config or {})
    predictor.spec = narrowed(predictor.spec, threshold, classes)
    return predictor


def evaluate(
    model: str | Path,
    data: str | Path | None = None,
    *,
    split: str | None = None,
    checkpoint: str | int = "best",
    threshold: float | None = None,
    classes: str | Sequence[str] | None = None,
    config: Mapping[str, Any] | None = None,
    masks: bool = True,
    out: str | Path | None = None,
    coco: bool = False,
    voc: bool = False,
) -> dict[str, Any]:
    """Does what `ssod evaluate` does with options of these names, and returns what its `--json` prints."""
    from ssod_jax.evaluation.request import Request

    source, folder = str(data) if data else None, Path(out) if out else None
    request = Request(Path(model), source, split, checkpoint, threshold, classes, config or {}, masks)
    return request.score(folder, coco=coco, voc=voc).record()


def export(
    model: str | Path,
    out: str | Path,
    *,
    int8: bool = False,
    nms: bool = False,
    data: str | Path | None = None,
    checkpoint: str | int = "best",
    threshold: float | None = None,
    classes: str | Sequence[str] | None = None,
    config: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Does what `ssod export` does with options of these names, and returns what its `--json` prints."""
    from ssod_jax.exporting.exporter import export

    settings: dict[str, Any] = {"checkpoint": checkpoint, "threshold": threshold, "classes": classes, "config": config}
    return export(Path(model), Path(out), int8=int8, nms=nms, data=str(data) if data else None, **settings).record()
