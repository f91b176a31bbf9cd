"""Saving an evaluation: its folder, its detections as ours, as COCO results and for the VOC server, and its scores."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import numpy as np
from jaxtyping import Int

from ssod_jax.data.sources import absolute_source
from ssod_jax.errors import UserError
from ssod_jax.evaluation.metrics.coco import to_xywh
from ssod_jax.evaluation.metrics.tables import DetectionTable
from ssod_jax.evaluation.models import Evaluation, positions
from ssod_jax.evaluation.split import Split
from ssod_jax.inference.detections import DetectionRow
from ssod_jax.io.files import write_atomically

DETECTIONS_FILE, COCO_FILE, SCORES_FILE, VOC_FOLDER = "detections.json", "coco_results.json", "scores.json", "voc"
MOST_NAME_LETTERS = 60


def default_folder(model: Path, source: str | None, split: str, checkpoint: str | int, rest: Mapping[str, Any]) -> Path:
    """Inside a run, beside an exported file, or for a ready-trained detector's name in the working folder.

    Evaluations that differ in any of these get different names.
    """
    parent = model / "evaluations" if model.is_dir() else model.with_name(f"{model.stem}.evaluations")
    source = absolute_source(source or "")
    place = Path(source)
    data = f"{place.parent.name}-{place.stem}" if place.is_file() else place.name
    name = quote("-".join(filter(None, [data, split, "" if checkpoint == "best" else str(checkpoint)])), safe="+")
    given = {key: value for key, value in rest.items() if value is not None}
    if source or given or len(name) > MOST_NAME_LETTERS:
        request = json.dumps([source, split, str(checkpoint), given], sort_keys=True, default=str)
        name = f"{name[-MOST_NAME_LETTERS:]}-{hashlib.sha256(request.encode()).hexdigest()[:8]}"
    return parent / name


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


class _CocoRow(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    score: float
    bbox: tuple[float, ...]


def _picked(values: Sequence[Any] | np.ndarray, places: Int[np.ndarray, " n"]) -> list[Any]:
    return np.array(values, object)[places].tolist()


def _detections(evaluation: Evaluation) -> bytes:
    """As `ssod predict --json` prints them, so a class's id is the model's."""
    found, examples, classes = evaluation.found, evaluation.split.examples, evaluation.split.dataset.classes
    images = [example.image.name.encode(errors="backslashreplace").decode() for example in examples]
    labels = (_picked(values, found.labels) for values in (classes, positions(classes, evaluation.spec.classes)))
    sizes = (_picked([getattr(example, side) for example in examples], found.images) for side in ("width", "height"))
    columns = _picked(images, found.images), *labels, found.scores.tolist(), found.boxes.tolist(), *sizes
    return msgspec.json.encode(list(map(DetectionRow, *columns, strict=True)))


def _coco_results(found: DetectionTable, split: Split) -> bytes:
    """With the ids of the split's own label file, where it has any."""
    images = [split.ids.images[example.id] for example in split.examples]
    categories = [split.ids.categories[name] for name in split.dataset.classes]
    ids = _picked(images, found.images), _picked(categories, found.labels)
    return msgspec.json.encode(
        list(map(_CocoRow, *ids, found.scores.tolist(), to_xywh(found.boxes).tolist(), strict=True))
    )


def _write_voc(folder: Path, found: DetectionTable, split: Split) -> None:
    """One file a class, in VOC's 1-based, inclusive pixels. comp4 is the competition that allows pretraining."""
    folder.mkdir(parents=True, exist_ok=True)
    stems = [Path(example.image.name).stem for example in split.examples]
    for label, name in enumerate(split.dataset.classes):
        mine = found[found.labels == label]
        lines = (
            f"{stems[image]} {score} {x0 + 1:.3f} {y0 + 1:.3f} {x1:.3f} {y1:.3f}\n"
            for image, score, (x0, y0, x1, y1) in zip(
                mine.images.tolist(), mine.scores.tolist(), mine.boxes.tolist(), strict=True
            )
        )
        write_atomically(
            folder / quote(f"comp4_det_{split.name}_{name}.txt", safe=""),
            "".join(lines).encode(errors="surrogateescape"),
        )


def save_evaluation(
    folder: Path, evaluation: Evaluation, scores: Mapping[str, Any] | None, coco: bool, voc: bool
) -> None:
    """Whatever an earlier evaluation left there goes first, unless it was made from the same detections."""
    found, split, detections = evaluation.found, evaluation.split, _detections(evaluation)
    (folder / SCORES_FILE).unlink(missing_ok=True)
    if not (path := folder / DETECTIONS_FILE).is_file() or path.read_bytes() != detections:
        for stale in (folder / COCO_FILE, *folder.glob(f"{VOC_FOLDER}/comp4_det_*.txt")):
            stale.unlink(missing_ok=True)
        with suppress(OSError):
            (folder / VOC_FOLDER).rmdir()
        write_atomically(path, detections)
    if coco:
        write_atomically(folder / COCO_FILE, _coco_results(found, split))
    if voc:
        _write_voc(folder / VOC_FOLDER, found, split)
    if scores is not None:
        write_atomically(folder / SCORES_FILE, json.dumps(scores, indent=2).encode())
