"""Saving detections: as `ssod predict --json` prints them, as COCO results, and for the VOC server."""

from pathlib import Path
from urllib.parse import quote

import msgspec
import numpy as np

from ssod_jax.evaluation.metrics.coco import to_xywh
from ssod_jax.evaluation.metrics.tables import DetectionTable
from ssod_jax.evaluation.split import Split
from ssod_jax.io.files import write_atomically


class _Row(msgspec.Struct, gc=False):
    image: str
    label: str
    score: float
    box: tuple[float, ...]


class _CocoRow(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    score: float
    bbox: tuple[float, ...]


def _write_rows(path: Path, row: type, images: list, labels: list, found: DetectionTable, boxes: np.ndarray) -> None:
    named = (
        np.array(names, object)[column].tolist() for names, column in ((images, found.images), (labels, found.labels))
    )
    rows = map(row, *named, found.scores.tolist(), zip(*boxes.T.tolist(), strict=True))
    write_atomically(path, msgspec.json.encode(list(rows)))


def write_detections(path: Path, found: DetectionTable, split: Split) -> None:
    images = [example.image.name for example in split.examples]
    _write_rows(path, _Row, images, list(split.dataset.classes), found, found.boxes)


def write_coco(path: Path, found: DetectionTable, split: Split) -> None:
    """With the ids of the split's own label file, where it has any."""
    images = [split.ids.images[example.id] for example in split.examples]
    categories = [split.ids.categories[name] for name in split.dataset.classes]
    _write_rows(path, _CocoRow, images, categories, found, to_xywh(found.boxes))


def write_voc(folder: Path, found: DetectionTable, split: Split) -> None:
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
        write_atomically(folder / quote(f"comp4_det_{split.name}_{name}.txt", safe=""), "".join(lines).encode())
