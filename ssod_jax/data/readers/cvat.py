"""CVAT's own XML: one file for a task or a project, with an `<image>` for each image or a `<track>` for each object."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element, iterparse

import msgspec
import numpy as np

from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Entry, Labels
from ssod_jax.data.masks import mark_empty_images, outlines_of
from ssod_jax.data.readers.paths import folder_of, is_within, split_named, stem_of
from ssod_jax.data.readers.text import (
    MAX_TABLE_BYTES,
    XML_ERRORS,
    class_name,
    declared_size,
    number,
    read_head,
    read_xml,
)
from ssod_jax.data.readers.tree import Tree
from ssod_jax.errors import UserError

ROOT = re.compile(rb"<annotations\s*>\s*<(version|meta|image|track)\b")
FRAME = re.compile(r"frame_(\d+)")
CIRCLE = np.exp(2j * np.pi * np.arange(32) / 32)
NOT_OBJECTS = "shapes that are not objects, such as lines and points, left out"


def find(tree: Tree) -> list[str]:
    return [path for path in tree.labels(".xml") if ROOT.search(read_head(path, 4096))]


def read(tree: Tree, files: Sequence[str], findings: Findings) -> Labels:
    labels = Labels([])
    declared: list[str] = []
    for path, split in tree.splits_of_tables(files, findings).items():
        with findings.collecting():
            entries = _entries(tree, path, declared, findings)
            if any(entry.split for entry in entries):
                labels.split_source = "CVAT's subsets"
            for entry in entries:
                entry.split = entry.split or split
            labels.entries += entries
    mark_empty_images(labels.entries)
    labels.classes = list(dict.fromkeys(declared))
    return labels


def _elements(path: str) -> Iterator[Element]:
    """One at a time, since the whole tree would take ten times the file's size."""
    try:
        for _, element in iterparse(io.BytesIO(read_xml(path, MAX_TABLE_BYTES))):
            if element.tag in ("meta", "image", "track"):
                yield element
                element.clear()
    except XML_ERRORS as error:
        raise UserError(f"{path} is not valid XML: {error}.") from None


def _entries(tree: Tree, path: str, declared: list[str], findings: Findings) -> list[Entry]:
    entries, tracked = [], defaultdict(list)
    for element in _elements(path):
        if element.tag == "meta":
            kept = (label for label in element.iter("label") if label.find("parent") is None)
            kept = (label for label in kept if label.findtext("type") not in ("tag", "points", "polyline", "skeleton"))
            declared += filter(None, (class_name(label.findtext("name") or "") for label in kept))
        elif element.tag == "track":
            for shape in (shape for shape in element if shape.get("outside") != "1"):
                shape.set("label", element.get("label", ""))
                tracked[number(shape.get("frame"), f"{path}: a track's frame")].append(shape)
        else:
            with findings.collecting():
                subset, name = element.get("subset", ""), element.get("name", "")
                # A project keeps each subset's images in a folder of that name.
                entry = _entry(tree.find_image(f"{subset}/{name}" if subset else name, path), path, element, findings)
                entry.size = declared_size(element.get("width"), element.get("height"))
                entry.split = split_named(subset)
                entries.append(entry)
    return entries + (_frames(tree, path, tracked, findings) if tracked else [])


def _frames(tree: Tree, path: str, tracked: dict[float, list[Element]], findings: Findings) -> list[Entry]:
    """Every exported frame of a video, with or without objects."""
    images = [image for image in tree.images if is_within(image, folder_of(path))] or tree.images
    frames = [(int(named[1]), image) for image in images if (named := FRAME.fullmatch(stem_of(image)))]
    if len(numbers := {frame for frame, _ in frames}) < len(frames):
        raise UserError(f"{path} has tracks, but the frames of several videos lie with it. Export each task alone.")
    if missing := tracked.keys() - numbers:
        raise UserError(f"{path}: its image frame_{min(missing):06.0f} is not there. Export the task with its images.")
    return [_entry(image, path, tracked[frame], findings) for frame, image in frames]


def _entry(image: str, path: str, shapes: Iterable[Element], findings: Findings) -> Entry:
    names, boxes, outlines, rotations = [], [], [], []
    for position, shape in enumerate(shapes, 1):
        if shape.tag not in ("box", "polygon", "ellipse", "mask"):
            findings.notes[NOT_OBJECTS].append(stem_of(image))
            continue
        where = f"{path}: in shape {position} of {stem_of(image)},"
        if not (name := class_name(shape.get("label", ""))):
            raise UserError(f"{where} the label is missing.")
        rotation = number(shape.get("rotation", "0"), f"{where} rotation")
        box, outline = _geometry(shape, rotation, where)
        names.append(name)
        boxes.append(box)
        outlines.append(msgspec.json.encode([outline]) if outline else b"")
        rotations.append(rotation if shape.tag == "box" else 0)
    mask = outlines_of(names, outlines, boxes) if any(outlines) else None
    return Entry(stem_of(image), image, path, names, boxes, mask=mask, rotations=rotations if any(rotations) else None)


def _geometry(shape: Element, rotation: float, where: str) -> tuple[list[float], list[float]]:
    """The box, and the outline if there is one."""

    def values(*keys: str) -> list[float]:
        return [number(shape.get(key), f"{where} {key}") for key in keys]

    if shape.tag == "box":
        return values("xtl", "ytl", "xbr", "ybr"), []
    if shape.tag == "mask":
        x, y, width, height = values("left", "top", "width", "height")
        return [x, y, x + width, y + height], []
    if shape.tag == "ellipse":
        x, y, rx, ry = values("cx", "cy", "rx", "ry")
        ring = complex(x, y) + (rx * CIRCLE.real + 1j * ry * CIRCLE.imag) * np.exp(1j * np.radians(rotation))
        points = ring.view(np.float64).reshape(-1, 2)
    else:
        pairs = (pair.partition(",")[::2] for pair in shape.get("points", "").split(";"))
        points = np.array([[number(value, f"{where} each point") for value in pair] for pair in pairs])
    return [*points.min(axis=0).tolist(), *points.max(axis=0).tolist()], points.ravel().tolist()
