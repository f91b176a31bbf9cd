"""Files that list a split's images, such as `train.txt`: finding them, and reading them."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ssod_jax.data.dataset import canonical_split
from ssod_jax.data.readers.paths import folder_of, is_within, name_of, parts_of, split_named, stem_of, suffix_of
from ssod_jax.data.readers.text import read_bytes, read_head
from ssod_jax.data.readers.tree import Tree
from ssod_jax.errors import UserError
from ssod_jax.io.images import IMAGE_SUFFIXES

LIST_SUFFIXES = (".txt", ".list", ".lst", ".csv", ".tsv")
MAX_LIST_BYTES = 2**30
BY_PRODUCT = re.compile(
    r"(?<![a-z])(readme|licen[cs]e|requirements|notes?|logs?|results?|output|history|loss|metrics|stats|config|args"
    r"|submission|pred(iction)?s?)(?![a-z])",
    re.IGNORECASE,
)
IMAGE_NAME = re.compile(rf"[^,;\t|\"]+?({'|'.join(map(re.escape, IMAGE_SUFFIXES))})(?=$|[\s,;|\"])", re.IGNORECASE)
SEPARATOR = re.compile(r"[\s,;|\"]+")
HEADING = re.compile(r"(?<![a-z])(file|image|img|path|name|id)", re.IGNORECASE)


@dataclass
class Lists:
    """The splits that a dataset spells out. What is wrong with them counts only if they are used."""

    places: dict[str, list[str]] = field(default_factory=dict)
    """Each split's list files and folders."""
    source: str = ""
    others: dict[str, str] = field(default_factory=dict)
    """Lists that are not splits, by name, such as VOC's `Segmentation/val`."""
    customary: bool = False
    """Whether the format itself prescribes them. Others count only where they add to what folders' names say."""
    complete: bool = False
    """Whether a split that they do not mention is meant to be left out."""
    absent: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.places or self.problems)


class Members(NamedTuple):
    images: list[str]
    faults: list[str]
    """One for each line whose image is not found."""


def list_lines(path: str) -> list[str]:
    """Decoded as file names are, so that one that is not UTF-8 still matches its file."""
    text = read_bytes(path, MAX_LIST_BYTES).decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise UserError(f"{path} looks like a list of images, but is not UTF-8 text. Save it as UTF-8.")
    return [stripped for line in text.splitlines() if (stripped := line.strip()).strip(',;"')]


def find_lists(tree: Tree, labels: Collection[str], format: str) -> Lists:
    """Among the files that are not `labels`. Where several name one split, the plainest name wins."""
    marker, taken = f"{os.sep}imagesets{os.sep}", set(labels)
    files = [*tree.files(*LIST_SUFFIXES), *(path for path in tree.beside if suffix_of(path) in LIST_SUFFIXES)]
    files = [path for path in files if path not in taken]
    in_sets = {path for path in files if marker in tree.relative(path).lower()}
    if len(roots := sorted({path[: path.lower().rindex(marker)] for path in in_sets})) > 1 and format == "voc":
        raise UserError(f"{tree.root} holds several VOC datasets. Name one, or join them: {'+'.join(roots)}")

    def standing(path: str) -> int:
        """VOC's own lists come first for its labels, and last for labels converted from them."""
        folder = name_of(folder_of(path)).lower()
        if path not in in_sets:
            return 1 if format == "voc" else -1
        return 0 if folder in ("main", "imagesets") else 2 if folder == "segmentation" else 3

    named = [path for path in files if split_named(stem_of(path)) and not BY_PRODUCT.search(stem_of(path))]
    named = [path for path in named if path in in_sets or not tree.has_image(path)]
    best = min(map(standing, named), default=None)
    rivals = defaultdict(list)
    for path in (path for path in named if standing(path) == best):
        rivals[split_named(stem_of(path)) or ""].append(path)
    lists = Lists()
    for split, paths in rivals.items():
        first, *equals = _plainest(paths, split)
        lists.places[split] = [first]
        if other := next((path for path in equals if _names(path) != _names(first)), None):
            lists.problems.append(
                f"{first} and {other} both list the split {split!r}. Keep one, or name the splits in a data.yaml."
            )
    chosen = sorted(path for (path,) in lists.places.values())
    lists.source = ", ".join(map(tree.shown, chosen))
    if format == "voc":
        lists.customary = best == 0
        for path in sorted(in_sets):
            if standing(path) < 3 and (standing(path) or path not in chosen) and not _is_class_list(path):
                lists.others[f"Segmentation/{stem_of(path)}" if standing(path) else stem_of(path)] = path
    elif format == "yolo":
        lists.customary = any(canonical_split(stem_of(path)) in ("train", "val", "test") for path in chosen)
    return lists


def _plainest(paths: Sequence[str], split: str) -> list[str]:
    def rank(path: str) -> tuple[bool, ...] | tuple[int, ...]:
        plain = canonical_split(stem_of(path).lower()) == split
        return not plain, suffix_of(path) != ".txt", name_of(folder_of(path)).lower() != "main", len(parts_of(path))

    return [path for path in paths if rank(path) == min(map(rank, paths))]


def _names(path: str) -> set[str]:
    return {re.sub(r"\s+-?[01]$", "", line) for line in list_lines(path)}


def _is_class_list(path: str) -> bool:
    """Such as VOC's `cat_train.txt`, which has a flag after each name."""
    return "_" in name_of(path) and read_head(path).partition(b"\n")[0].split()[1:] in ([b"-1"], [b"0"], [b"1"])


def written_image(tree: Tree, line: str) -> str | None:
    """The part of a line that names an image of the dataset. Other columns may follow it, and names may hold spaces."""
    if not SEPARATOR.search(line) and tree.candidates(line):
        return line
    named = IMAGE_NAME.search(line)
    cells = [cell for cell in SEPARATOR.split(line) if cell]
    if named:
        guesses = [named[0].strip(), line, *(cell for cell in cells if suffix_of(cell) in IMAGE_SUFFIXES)]
    else:  # The longest start of the line, which may also be the name of a label file.
        starts = [line, *(line[: gap.start()].strip('"') for gap in reversed(list(SEPARATOR.finditer(line))))]
        guesses = [re.sub(r"\.(xml|txt|json)$", "", start) for start in starts]
    return next((guess for guess in guesses if tree.candidates(guess)), None)


def members(tree: Tree, places: Sequence[str], photographs: Sequence[str], labelled: Container[str]) -> Members:
    images, faults = [], []
    for place in places:
        if os.path.isdir(place):  # noqa: PTH112
            images += [path for path in photographs if is_within(path, place)]
            continue
        for number, line in enumerate(list_lines(place)):
            written = written_image(tree, line)
            if written or not (line.startswith(("#", "sep=")) or (number == 0 and _is_header(place, line))):
                try:
                    images.append(tree.find_image(written or line[:200], place, prefer=labelled))
                except UserError as error:
                    faults.append(str(error))
    return Members(list(dict.fromkeys(images)), faults)


def _is_header(path: str, line: str) -> bool:
    table = suffix_of(path) in (".csv", ".tsv") or not re.search(r"\d", line)
    return table and bool(HEADING.search(line)) and not IMAGE_NAME.search(line)
