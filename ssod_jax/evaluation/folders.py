"""Where an evaluation's files go."""

import os
from pathlib import Path
from urllib.parse import quote

from ssod_jax.errors import UserError
from ssod_jax.evaluation.split import Split


def default_folder(model: Path, source: str | None, split: str, checkpoint: str) -> Path:
    """Inside a run, or beside an exported file, under a name that tells its evaluations apart."""
    parent = model / "evaluations" if model.is_dir() else model.with_name(f"{model.stem}.evaluations")
    parts = [Path(source).resolve().stem if source else "", split, "" if checkpoint == "best" else checkpoint]
    return parent / quote("-".join(filter(None, parts)), safe="+")


def prepare_folder(folder: Path, model: Path, source: str, split: Split) -> None:
    """Creates it, unless that would write among the dataset's files. A run's own folder is always allowed."""
    images = {Path(example.image.name).parent for example in split.examples}
    data = [Path(source)] if source and Path(source).is_dir() else [path for path in images if path.is_absolute()]
    real = folder.resolve()
    if not real.is_relative_to(model.resolve()) and any(real.is_relative_to(path.resolve()) for path in data):
        raise UserError(f"{folder} is inside the dataset's folder, which is never written to.")
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise UserError(f"{folder} cannot be written to.")
