"""Tables with a row for each box: CSVs with a header, as RTSD's and Open Images', and GTSDB's headerless `gt.txt`."""

import csv
import io
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from ssod_jax.data.dataset import SPLITS, canonical_split
from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import CONTINUOUS, ZERO_BASED_INCLUSIVE, Entry, Labels, names_used
from ssod_jax.data.readers.paths import folder_of, name_of, split_named, stem_of
from ssod_jax.data.readers.text import MAX_TABLE_BYTES, class_name, declared_size, number, read_head, read_text
from ssod_jax.data.readers.tree import Tree
from ssod_jax.errors import UserError

DELIMITERS = ",;\t|"
TITLE_ROWS = 20
COLUMNS = {
    "file": ("filename", "file", "imagepath", "imagename", "image", "path", "imageid"),
    "class": ("class", "classname", "signclass", "label", "labelname", "category", "classid", "name"),
    "xmin": ("xmin", "x1", "left", "xfrom"),
    "ymin": ("ymin", "y1", "top", "yfrom"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
    "width": ("width", "w"),
    "height": ("height", "h"),
    "split": ("split", "subset", "datasplit", "splitname", "partition", "fold", "kfold"),
    "is_val": ("isvalid", "isval", "isvalidation"),
    "is_test": ("istest",),
    "is_train": ("istrain", "istraining"),
    "rotation": ("rotation",),
    "image_id": ("imageid",),
    "label_id": ("labelname",),
    "crowd": ("isgroupof",),
}
"""The headings for each column, in order of preference, without case, spaces or punctuation."""
CORNERS, EXTENT = ("xmin", "ymin", "xmax", "ymax"), ("xmin", "ymin", "width", "height")
BOX_NEEDS = ("file", "class", *CORNERS), ("file", "class", *EXTENT)
FLAGGED_SPLITS = {"is_test": ("test", None), "is_val": ("val", "train"), "is_train": ("train", "test")}
"""The split where such a column is true, and where it is false."""
TRUE = ("1", "1.0", "true", "yes")
GTSDB_COLUMNS = ("file", *CORNERS, "class")
GTSDB_FIRST_TEST_FRAME = 600
DECIMAL_COMMA = re.compile(r"-?\d+,(\d{1,2}|\d{4,})|-?0,\d+")
"""Three digits after the comma could be thousands, and are refused."""
POINT_ZERO = re.compile(r"^(\d+)\.0$")
"""What pandas makes of a numbered class, once a background row leaves a gap in the column."""

Row = tuple[str, dict[str, str]]
"""Where it is, and its cells by column."""


def read_rows(path: str, columns: Mapping[str, Sequence[str]], *needs: Sequence[str]) -> Iterator[Row] | None:
    """None unless a header near the top has all the columns of one of `needs`. That also settles the delimiter."""
    if not (header := _header(path, columns, needs)):
        return None
    delimiter, headings, places = header
    rows = _cells(read_text(path, MAX_TABLE_BYTES), delimiter, path)
    cells = next((row for _, row in islice(rows, TITLE_ROWS) if _headings(row) == headings), None)
    first = list(islice(rows, 1))
    if first and "split" in columns and "split" not in places:  # Under any heading, its values give it away.
        for index, (heading, cell) in enumerate(zip(headings, first[0][1], strict=False)):
            if canonical_split(cell.lower()) in (*SPLITS, "trainval") and not re.search(
                "class|categ|label|name", heading
            ):
                places["split"] = index
    return (_row(where, row, places) for where, row in chain(first, rows) if row != cells)


def _headings(cells: Sequence[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell).lower() for cell in cells]


def _header(
    path: str, columns: Mapping[str, Sequence[str]], needs: Sequence[Sequence[str]]
) -> tuple[str, list[str], dict[str, int]] | None:
    """The delimiter, the headings and each column's place. Any file may be asked, whatever its encoding."""
    top = read_head(path, 2**16).decode("utf-8-sig", "replace").replace("\0", "")
    for delimiter in DELIMITERS:
        with suppress(UserError):
            for _, cells in islice(_cells(top, delimiter, path), TITLE_ROWS):
                headings = _headings(cells)
                found = {key: [headings.index(n) for n in names if n in headings] for key, names in columns.items()}
                places = {key: indices[0] for key, indices in found.items() if indices}
                if any(places.keys() >= set(need) for need in needs):
                    return delimiter, headings, places
    return None


def _cells(text: str, delimiter: str, path: str) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield f"{path}, line {reader.line_num}", cells
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}.") from None


def _row(where: str, cells: Sequence[str], places: Mapping[str, int]) -> Row:
    return where, {key: cells[index] if index < len(cells) else "" for key, index in places.items()}


def _gtsdb_rows(path: str) -> Iterator[Row]:
    text, places = read_text(path, MAX_TABLE_BYTES), {key: index for index, key in enumerate(GTSDB_COLUMNS)}
    return (_row(where, cells, places) for where, cells in _cells(text, max(DELIMITERS, key=text.count), path))


def _is_gtsdb(path: str) -> bool:
    return name_of(path).lower() == "gt.txt"


def find(tree: Tree) -> list[str]:
    if tree.only:
        return [tree.only] if tree.only.lower().endswith((".csv", ".tsv", ".txt")) else []
    tables = [path for path in tree.files(".csv", ".tsv") if _header(path, COLUMNS, BOX_NEEDS)]
    return [*filter(_is_gtsdb, tree.files(".txt")), *tables]


def read(tree: Tree, files: Sequence[str], findings: Findings) -> Labels:
    labels = Labels([])
    for path in tree.splits_of_tables(files, findings):
        with findings.collecting():
            if rows := read_rows(path, COLUMNS, *BOX_NEEDS):
                entries = _entries(tree, path, rows, CONTINUOUS, findings)
                if any(entry.split for entry in entries):
                    labels.split_source = f"a column of {tree.shown(path)}"
                for entry in entries:
                    entry.split = entry.split or tree.split_of_table(path)
                labels.entries += entries
            elif path.lower().endswith(".txt"):
                labels.entries += _gtsdb_entries(tree, path, findings)
                labels.classes, labels.all_images_given = names_used(labels.entries), True
                labels.split_source = "the frames' numbers or folders"
            else:
                raise UserError(f"{path} needs a header that names the columns filename, class, {', '.join(CORNERS)}.")
    return labels


def _entries(
    tree: Tree, path: str, rows: Iterator[Row], convention: tuple[int, int], findings: Findings
) -> list[Entry]:
    entries: dict[str, Entry] = {}
    objects: dict[Entry, dict[tuple, None]] = {}
    absent: dict[str, str] = {}
    open_images, written, image = False, None, ""
    for where, row in rows:
        has_corners, open_images = "xmax" in row and "ymax" in row, "image_id" in row and "label_id" in row
        try:
            if row["file"] != written:  # An image's rows usually follow one another.
                image, written = tree.find_image(row["file"], path, where), row["file"]
        except UserError as error:
            absent.setdefault(row["file"], str(error))
            continue
        with findings.collecting():
            split = _split(where, row, optional=bool(tree.split_of_table(path)))
            if image not in entries:
                size = declared_size(row.get("width"), row.get("height")) if has_corners else None
                entries[image] = Entry(stem_of(image), image, path, size=size, convention=convention, split=split)
            entry = entries[image]
            entry.split = entry.split or split
            if split and split != entry.split:
                raise UserError(f"{where}: {written} is in {split}, but an earlier row puts it in {entry.split}.")
            own = objects.setdefault(entry, {})
            if (item := _object(where, row, CORNERS if has_corners else EXTENT)) in own:
                findings.repairs["repeated rows dropped"].append(stem_of(image))
            elif item:
                own[item] = None
    for entry, own in objects.items():
        if own:
            entry.names, entry.boxes, entry.crowd, rotations = zip(*own, strict=True)
            entry.rotations = rotations if any(rotations) else None
    # Other tables borrow its headings for pixels.
    if open_images and not any(2 <= value < math.inf for own in objects.values() for item in own for value in item[1]):
        _finish_open_images(tree, list(entries.values()))
        if entries and absent:  # Its tables cover millions of images, of which most users fetch a few.
            findings.notes[f"images in {name_of(path)} that are not here, left out"] += absent
            absent = {}
    findings.problems += absent.values()
    return list(entries.values())


def _split(where: str, row: Mapping[str, str], optional: bool) -> str | None:
    if written := row.get("split"):
        if not (split_named(written) or optional):
            raise UserError(f"{where}: the split {written!r} is not train, val or test. Correct or rename the column.")
        return split_named(written)
    flags = [(splits, row[key].lower() in TRUE) for key, splits in FLAGGED_SPLITS.items() if row.get(key)]
    named = chain((true for (true, _), flag in flags if flag), (false or "train" for (_, false), _ in flags))
    return next(named, None)


def _finish_open_images(tree: Tree, entries: Sequence[Entry]) -> None:
    """Its boxes are fractions, and its classes are ids such as `/m/01yrx`, which a second table names."""
    files = [path for path in (*tree.files(".csv"), *tree.beside) if re.search("class.*\\.csv$", name_of(path))]
    rows = (cells for path in files for _, cells in _cells(read_text(path), ",", path))
    names = {cells[0]: class_name(cells[1]) for cells in rows if len(cells) == 2}
    tree.used.update(files)
    for entry in entries:
        entry.normalised, entry.names = True, [names.get(name, name) for name in entry.names]


def _object(where: str, row: Mapping[str, str], keys: Sequence[str]) -> tuple[str, tuple, bool, float] | None:
    """Its class, box, crowd flag and rotation. None for a row with only an image, which marks it as background."""
    if not any(row[key] for key in ("class", *keys)):
        return None
    if not row["class"]:
        raise UserError(f"{where}: the class is empty.")
    cells = [row[key].replace(",", ".") if DECIMAL_COMMA.fullmatch(row[key]) else row[key] for key in keys]
    x, y, far_x, far_y = (number(cell, f"{where}: {key}") for cell, key in zip(cells, keys, strict=True))
    name = class_name(POINT_ZERO.sub(r"\1", row["class"]))
    box = (x, y, far_x, far_y) if keys == CORNERS else (x, y, x + far_x, y + far_y)
    rotation = number(row["rotation"].replace(",", "."), f"{where}: rotation") if row.get("rotation") else 0
    return name, box, row.get("crowd", "").lower() in TRUE, rotation


def _gtsdb_entries(tree: Tree, path: str, findings: Findings) -> list[Entry]:
    """The frames lie beside the file or in `images/`. Other folders hold crops of signs, named like frames."""
    folders = folder_of(path), str(Path(path).with_name("images"))
    frames = [image for image in tree.images if folder_of(image) in folders] or tree.images
    entries = _entries(tree.among(frames), path, _gtsdb_rows(path), ZERO_BASED_INCLUSIVE, findings)
    listed = {entry.id: entry for entry in entries}
    stems = {stem_of(image): image for image in frames}
    numbered = all(len(stem) == 5 and stem.isdecimal() for stem in stems)
    entries = [listed.get(stem) or Entry(stem, image, path) for stem, image in stems.items()]
    for entry in entries:
        by_number = numbered and ("train" if int(entry.id) < GTSDB_FIRST_TEST_FRAME else "test")
        entry.split = by_number or tree.split_of(entry.image_name)
    return entries
