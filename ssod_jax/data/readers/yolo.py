"""YOLO: a text file for each image, with a row of fractions for each box, polygon or pose."""

import re
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import numpy as np

from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Entry, Labels, names_used
from ssod_jax.data.masks import outlines_of
from ssod_jax.data.readers.paths import folder_of, name_of, stem_of, written_name
from ssod_jax.data.readers.settings import NAMES_KEYS, SETTINGS_SUFFIXES
from ssod_jax.data.readers.text import class_name, number, read_head, read_lines, read_text
from ssod_jax.data.readers.tree import Tree
from ssod_jax.errors import UserError

NAME_FILES = ("classes.txt", "labels.txt", "_darknet.labels")
ROW = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+[-+.\deE]+){4}")
FILES_SAMPLED = 200
"""To tell poses from polygons."""
MANY_ROWS = 20


def find(tree: Tree) -> list[str]:
    if tree.only and not tree.only.lower().endswith((*SETTINGS_SUFFIXES, ".names", *NAME_FILES)):
        return []
    files = [path for path in tree.files(".txt") if not _is_name_file(path)]
    paired = set(filter(tree.has_image, files))
    folders = {folder_of(path) for path in paired}
    # A file whose image is missing is still a label, and must be named.
    folders |= {folder_of(path) for path in tree.files(".txt", ".names") if _is_name_file(path)}
    strays = (p for p in files if p not in paired and (folder_of(p) in folders or "labels" in tree.relative(p)))
    return sorted([*paired, *(path for path in strays if ROW.match(read_head(path)))])


def _is_name_file(path: str) -> bool:
    return path.endswith(".names") or name_of(path).lower() in NAME_FILES


def read(tree: Tree, files: Sequence[str], findings: Findings) -> Labels:
    classes = {label: class_name(name) for label, name in _classes(tree).items()}
    poses = "kpt_shape" in tree.settings
    if not poses and tree.settings.get("task") not in ("segment", "obb") and (poses := _look_like_poses(files)):
        kind = "rows read as a box and keypoints; if they are polygons, put `task: segment` in data.yaml"
        findings.notes[kind].append(tree.shown(folder_of(files[0])))
    entries: dict[str, Entry] = {}
    for path in files:
        with findings.collecting():
            entry = _entry(path, tree.find_image(stem_of(path), path), classes, poses, findings)
            if (first := entries.setdefault(entry.image_name, entry)) is not entry:
                raise UserError(f"{entry.image_name} is labelled twice: in {first.origin} and {path}.")
    return Labels(list(entries.values()), list(classes.values()) or names_used(entries.values()), backgrounds=True)


def _classes(tree: Tree) -> dict[int, str]:
    """Empty if nothing names them: the numbers then serve as names."""
    files = list(filter(_is_name_file, tree.files(".names", ".txt", ".labels")))
    tree.used.update(files)
    given = [tree.settings[key] for key in NAMES_KEYS if isinstance(tree.settings.get(key), list | dict)]
    written = tree.settings.get("names")
    if not given and written:  # It may name a file of names.
        files = [p for p in tree.files(".names", ".txt") if name_of(p) == written_name(written)] or files
        tree.used.update(files)
    if given or (written and not files and not tree.settings_file.endswith(".data")):
        try:
            names = msgspec.convert(next(iter(given), written), list[str] | dict[int, str], strict=False)
        except msgspec.ValidationError:
            raise UserError(
                f"{tree.settings_file}: `names` must be a list of names, or a map from numbers to names."
            ) from None
        return dict(sorted(names.items()) if isinstance(names, dict) else enumerate(names))
    lists = {tuple(read_lines(path)): path for path in files}
    if len(lists) > 1:
        raise UserError(f"These files list different classes: {', '.join(lists.values())}.")
    return dict(enumerate(next(iter(lists), ())))


def _look_like_poses(files: Sequence[str]) -> bool:
    """Poses have rows of one length, whose points lie in the box of the first four values. Polygons seldom do."""
    rows = set()
    for path in files[:: max(len(files) // FILES_SAMPLED, 1)]:
        with suppress(UserError, ValueError):  # Reading the file will name its fault.
            rows |= {tuple(map(float, line.split()[1:])) for line in read_lines(path)}
    rows = {row for row in rows if len(row) > 5}
    if len(set(map(len, rows))) != 1 or not np.isfinite(values := np.array(list(rows))).all():
        return False
    centres, sizes, rest = np.split(values[:, None], [2, 4], axis=2)
    flagged = rest.shape[2] % 3 == 0 and np.isin(rest[..., 2::3], (0, 1, 2)).all()
    if not flagged and rest.shape[2] % 2:
        return False
    points = rest.reshape(len(rows), -1, 3 if flagged else 2)[..., :2]
    inside = (np.abs(points - centres) <= sizes / 2 + 0.01) | (points == 0)
    in_image = np.abs(centres - 0.5) + sizes / 2 <= 0.51
    if min(inside.all(axis=2).mean(), in_image.all(axis=2).mean()) < 0.9:
        return False
    return bool(flagged) or not _are_convex(values) or (values.shape[1] == 6 and len(rows) >= MANY_ROWS)


def _are_convex(polygons: np.ndarray) -> bool:
    corners = np.ascontiguousarray(polygons).view(np.complex128)
    edges = np.roll(corners, -1, axis=1) - corners
    turns = (np.roll(edges, -1, axis=1) * edges.conj()).imag
    return bool(((turns >= 0).all(axis=1) | (turns <= 0).all(axis=1)).all())


def _shape(values: list[float]) -> list[float]:
    """A row's box or polygon, without the keypoints or the track's number that may follow."""
    for keypoints in (values[4:], values[4:-1]):
        flags = set(keypoints[2::3])
        # A polygon has an even number of values, and none is 2.
        if keypoints and not len(keypoints) % 3 and flags <= {0, 1, 2} and 2 in flags:
            return values[:4]
    if len(values) % 2 and values[-1].is_integer():
        flagged = len(values) % 3 == 1 and set(values[6::3]) <= {0, 1}
        return values[:4] if flagged else values[:-1]
    return values


def _entry(path: str, image: str, classes: dict[int, str], poses: bool, findings: Findings) -> Entry:
    names, boxes, shapes, seen = [], [], [], set()
    for line, text in enumerate(read_text(path).splitlines(), 1):
        if not (cells := text.split()):
            continue
        try:
            name, values = _row(cells[: 5 if poses else None], classes, f"{path}, line {line}:")
        except UserError as error:
            findings.problems.append(str(error))
            continue
        if (row := (float(cells[0]), *values)) in seen:
            findings.repairs["repeated rows dropped"].append(stem_of(path))
            continue
        seen.add(row)
        names.append(name)
        boxes.append(_box(values))
        shapes.append(msgspec.json.encode([values]) if len(values) > 4 else b"")
    mask = outlines_of(names, shapes, boxes) if any(shapes) else None
    return Entry(
        stem_of(image), image, path, names, boxes, normalised=True, mask=mask and mask._replace(normalised=True)
    )


def _row(cells: Sequence[str], classes: dict[int, str], where: str) -> tuple[str, list[float]]:
    try:
        label, *values = map(float, cells)
    except ValueError:
        label, *values = (number(cell, f"{where} each value") for cell in cells)
    if len(values) > 4:
        values = _shape(values)
    if len(values) < 4 or len(values) % 2:
        raise UserError(f"{where} expected a class and then a box or a polygon, but found {len(cells)} values.")
    if not label.is_integer() or label < 0 or (classes and label not in classes):
        raise UserError(f"{where} the class {cells[0]} is not among the {len(classes)} that are named.")
    return classes[int(label)] if classes else str(int(label)), values


def _box(values: Sequence[float]) -> tuple[float, ...]:
    if len(values) == 4:
        x, y, width, height = values
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    spoilt = 0 * sum(values)  # NaN if any value is, which min and max would hide.
    return min(values[::2]) + spoilt, min(values[1::2]), max(values[::2]), max(values[1::2])
