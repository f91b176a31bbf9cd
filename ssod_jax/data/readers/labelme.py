"""LabelMe: a JSON file for each image, with rectangles, polygons and circles."""

from collections.abc import Sequence

import msgspec
import numpy as np

from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Entry, Labels
from ssod_jax.data.masks import mark_empty_images, outlines_of
from ssod_jax.data.readers.coco import read_json
from ssod_jax.data.readers.paths import image_stem, stem_of
from ssod_jax.data.readers.text import class_name, contains, declared_size
from ssod_jax.data.readers.tree import Tree

CIRCLE = np.exp(2j * np.pi * np.arange(32) / 32).view(np.float64).reshape(-1, 2)
BOXES = ("rectangle", "mask")
OUTLINES = ("polygon", "circle", "rotation", "oriented_rectangle", "quadrilateral")
MARKS = ("point", "points", "line", "linestrip")


class LabelMeShape(msgspec.Struct):
    label: str
    points: list[tuple[float | None, float | None]]
    shape_type: str | None = None
    group_id: int | str | None = None
    difficult: bool | None = None
    rotation: float | None = None


class LabelMeFile(msgspec.Struct, rename="camel"):
    shapes: list[LabelMeShape]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def find(tree: Tree) -> list[str]:
    files = tree.labels(".json")
    beside = {path for path in files if tree.has_image(path)}
    if not any(contains(path, b'"shapes"') for path in beside or files[:1]):
        return []
    return [path for path in files if path in beside or contains(path, b'"shapes"')]


def read(tree: Tree, files: Sequence[str], findings: Findings) -> Labels:
    entries = []
    for path in files:
        with findings.collecting():
            entries.append(_entry(tree, path, findings))
    mark_empty_images(entries)
    return Labels(entries, split_source="the folders' names")


def _entry(tree: Tree, path: str, findings: Findings) -> Entry:
    content = read_json(path, LabelMeFile)
    written = content.image_path or ""
    stale = not written or (image_stem(written) != stem_of(path) and tree.has_image(path))
    image = tree.find_image(stem_of(path) if stale else written, path)
    objects: dict[object, list[LabelMeShape]] = {}
    for position, shape in enumerate(content.shapes):
        if (shape.shape_type or "polygon") not in BOXES + OUTLINES + MARKS:
            findings.problems.append(f"{path}: shape {position + 1} has the unknown type {shape.shape_type!r}.")
        elif shape.shape_type in MARKS or shape.label in ("__ignore__", "_background_"):
            findings.notes["shapes that are not objects, such as lines and points, left out"].append(stem_of(path))
        elif len(shape.points) < 2:
            findings.problems.append(f"{path}: shape {position + 1} ({shape.label!r}) has fewer than two points.")
        else:  # The parts of an occluded object share a group.
            whole = shape.group_id is None or shape.shape_type in BOXES
            objects.setdefault(position if whole else (shape.label, shape.group_id), []).append(shape)
    names, boxes, outlines = [], [], []
    for parts in objects.values():
        points = [_points(part) for part in parts]
        names.append(class_name(parts[0].label))
        boxes.append([*np.concatenate(points).min(axis=0).tolist(), *np.concatenate(points).max(axis=0).tolist()])
        drawn = [] if parts[0].shape_type in BOXES else [polygon.ravel().tolist() for polygon in points]
        outlines.append(msgspec.json.encode(drawn))
    size = declared_size(content.image_width, content.image_height)
    difficult = [bool(parts[0].difficult) for parts in objects.values()]
    mask = outlines_of(names, outlines, boxes)
    entry = Entry(stem_of(image), image, path, names, boxes, size, difficult=difficult, mask=mask)
    rotations = [(parts[0].shape_type == "rectangle" and parts[0].rotation) or 0 for parts in objects.values()]
    entry.split, entry.rotations = tree.split_of(path), rotations if any(rotations) else None
    return entry


def _points(shape: LabelMeShape) -> np.ndarray:
    points = np.array(shape.points, np.float64)
    return points[0] + CIRCLE * np.linalg.norm(points[1] - points[0]) if shape.shape_type == "circle" else points
