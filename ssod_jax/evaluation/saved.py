"""Reading saved detections, ours or COCO results, and finding their images and classes in a split."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec
import numpy as np
from jaxtyping import Int

from ssod_jax.data.readers.text import class_name
from ssod_jax.errors import UserError
from ssod_jax.evaluation.metrics.tables import DetectionTable
from ssod_jax.evaluation.names import listed
from ssod_jax.evaluation.split import Split

log = logging.getLogger(__name__)

ELSEWHERE = -1
"""An image of another split, or a class that the dataset lacks."""


class _Row(msgspec.Struct, gc=False):
    score: float
    image: str | None = None
    label: str | None = None
    box: tuple[float, float, float, float] | None = None
    image_id: int | str | None = None
    category_id: int | str | None = None
    bbox: tuple[float, float, float, float] | None = None


class _CocoFile(msgspec.Struct):
    """Some tools save their results as a whole COCO file, with scores."""

    annotations: list[_Row]


def _stem(name: str) -> str:
    return PureWindowsPath(name).stem  # It takes either kind of slash.


def _image_finder(split: Split) -> Callable[[str], int]:
    """By path, or else by a stem that only one of the split's images has."""
    real_folder = cache(Path.resolve)

    def real(name: str) -> Path:
        return real_folder((path := Path(name)).parent) / path.name

    names = [example.image.name for example in split.examples]
    by_name = {name: place for place, name in enumerate(names)}

    @cache
    def indexes() -> tuple[dict[Path, int], dict[str, list[int]]]:
        others = [e.image.name for e in chain(*split.dataset.splits.values(), *split.dataset.lists.values())]
        by_path: dict[Path, int] = {}
        by_stem: dict[str, list[int]] = defaultdict(list)
        for name, place in (dict.fromkeys(others, ELSEWHERE) | by_name).items():
            by_path[real(name)] = place
            by_stem[_stem(name)] += [] if place == ELSEWHERE else [place]
        return by_path, by_stem

    def find(name: str) -> int:
        if name in by_name:
            return by_name[name]
        by_path, by_stem = indexes()
        if (path := real(name)) in by_path:
            return by_path[path]
        places = by_stem.get(name, by_stem.get(_stem(name)))
        if places is None:
            raise UserError(f"The detections name the image {name!r}, which is not in this dataset.")
        if len(places) > 1:
            raise UserError(
                f"The image {name!r} could be any of {listed([names[p] for p in places], 3)}. Give its path."
            )
        return places[0] if places else ELSEWHERE

    return find


def _coco_image_finder(split: Split) -> Callable[[int | str], int]:
    places = {str(split.ids.images[example.id]): place for place, example in enumerate(split.examples)}

    def find(image_id: int | str) -> int:
        if str(image_id) not in places:
            raise UserError(f"The detections name the image id {image_id!r}, which is not in the split {split.name!r}.")
        return places[str(image_id)]

    return find


def _looked_up(keys: Sequence[Hashable], find: Callable[[Any], int]) -> Int[np.ndarray, " n"]:
    answers = {key: find(key) for key in dict.fromkeys(keys)}
    return np.fromiter(map(answers.__getitem__, keys), int, len(keys))


def _columns(path: Path) -> tuple[bool, list[list[Any]]]:
    """Whether the file holds COCO results, and its images, classes, boxes and scores."""
    content = path.read_bytes()
    try:  # Not strict, since ids that have passed through a float array are written as 1.0.
        text = content.decode(json.detect_encoding(content))
        saved = msgspec.json.decode(text, type=list[_Row] | _CocoFile, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not a JSON list of detections: {error}") from error
    rows = saved if isinstance(saved, list) else saved.annotations
    coco = bool(rows) and rows[0].bbox is not None
    keys = ("image_id", "category_id", "bbox", "score") if coco else ("image", "label", "box", "score")
    columns = [[getattr(row, key) for row in rows] for key in keys]
    for key, column in zip(keys, columns, strict=True):
        if None in column:
            raise UserError(f"{path}: detection {column.index(None)} has no {key!r}. Each needs {', '.join(keys)}.")
    return coco, columns


def read_detections(path: Path, split: Split) -> DetectionTable:
    """In the file's order, which is how the reference tools rank equal scores."""
    coco, (images, classes, corners, scores) = _columns(path)
    boxes = np.fromiter(chain.from_iterable(corners), float).reshape(-1, 4)
    if coco:
        boxes[:, 2:] += boxes[:, :2]
        if not split.dataset.file_ids:
            log.warning("This dataset has no COCO ids, so its images and classes are taken to count from 1, in order.")
    if len(inverted := np.flatnonzero((boxes[:, 2:] < boxes[:, :2]).any(axis=1))):
        form = "[x, y, width, height]" if coco else "[x0, y0, x1, y1]"
        raise UserError(f"{path}: detection {inverted[0]} has a box of negative size. Boxes are {form}.")

    known = {str(split.ids.categories[name] if coco else name): i for i, name in enumerate(split.dataset.classes)}
    labels = _looked_up(classes, lambda name: known.get(class_name(str(name)), ELSEWHERE))
    places = _looked_up(images, _coco_image_finder(split) if coco else _image_finder(split))
    if len(strange := np.flatnonzero(labels == ELSEWHERE)):
        strangers = listed(list(dict.fromkeys(classes[row] for row in strange)))
        if len(strange) == len(labels):
            raise UserError(f"The detections are of {strangers}, and the dataset has only {listed(list(known))}.")
        log.warning("Left out %d detections of classes that the dataset lacks: %s.", len(strange), strangers)
    if outside := int(np.sum(places == ELSEWHERE)):
        if outside == len(places):
            raise UserError(f"No detection is on an image of the split {split.name!r}. Name theirs with --split.")
        log.warning("Left out %d detections on images outside the split %r.", outside, split.name)
    return DetectionTable(places, labels, boxes, np.array(scores, float))[(places != ELSEWHERE) & (labels != ELSEWHERE)]
