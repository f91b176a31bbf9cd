"""A `data.yaml` or Darknet's `obj.data`: finding it, and finding the folders and lists that it names as splits."""

import os
import re
from collections.abc import Iterator
from itertools import chain, permutations
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ssod_jax.data.dataset import canonical_split
from ssod_jax.data.readers.lists import Lists, list_lines
from ssod_jax.data.readers.paths import STAND_INS, folder_of, is_within, split_named, stem_of, suffix_of
from ssod_jax.data.readers.text import read_bytes, read_head, read_lines
from ssod_jax.data.readers.tree import Tree, labels_folder, walk
from ssod_jax.errors import UserError
from ssod_jax.io.images import IMAGE_SUFFIXES

SETTINGS_SUFFIXES = (".yaml", ".yml", ".data")
NAMES_KEYS = ("names", "class_names", "classnames", "classes")
BASE_KEYS = ("path", "root", "root_dir", "data_root", "data_dir", "dataset_dir", "dataset_path")
KEYS = re.compile(rb"(?i)(?<![a-z])(names|classes|train|val|test)[\w\"' -]*[:=]")
NAMES_KEY = re.compile(rb"(?im)^(\xef\xbb\xbf)?\s*names\s*[:=]")
NOT_A_PATH = re.compile(r"|~|null|none|true|false|yes|no|[-+.\de]*\d[-+.\de]*", re.IGNORECASE)
ABOUT_LABELS = re.compile(r"label|ann", re.IGNORECASE)


class Place(NamedTuple):
    split: str
    written: str
    path: str | None
    guessed: bool = False
    """Whether only the ending of what is written exists."""


def open_tree(path: Path) -> tuple[Tree, Lists]:
    """The files at `path` and wherever its settings point, and the splits that those settings name."""
    if path.is_dir():
        root, only, files = path, None, list(walk(str(path)))
        found = _settings_among(files, root)
    elif path.suffix.lower() in SETTINGS_SUFFIXES:
        found, files = {str(path): (values := _read(str(path)))}, None
        base = Path(os.path.normpath(path.parent / Path(_base(values)).expanduser()))
        root, only = base if base.is_dir() else path.parent, path
        if path.match("cfg/*.data"):  # Darknet keeps it beside the folder of data.
            root = path.parent.parent
    else:
        return Tree(path.parent, walk(str(path.parent)), path), Lists()
    if len(found) > 1:
        first, second, *_ = found
        problem = f"{first} and {second} both describe a dataset. Name the one to use."
        return Tree(root, files or (), only), Lists(source=first, problems=[problem], customary=True)
    file, values = next(iter(found.items()), ("", {}))
    places = list(_places(file, values, root))
    outside = {folder for place in places for folder in _image_folders(place, root) if not is_within(folder, str(root))}
    if files is None:  # Settings that point only elsewhere may lie among any number of unrelated files.
        apart = outside and not any(place.path and is_within(place.path, str(root)) for place in places)
        files = [str(path) for path in root.iterdir() if path.is_file()] if apart else list(walk(str(root)))
    folders = filter(os.path.isdir, outside | set(map(labels_folder, outside)))
    tree = Tree(root, chain(files, *map(walk, folders)), only)
    tree.settings_file, tree.settings = file, values
    tree.used.add(file)
    return tree, _lists(tree, places)


def settings_in(folder: Path) -> tuple[str, dict[str, Any]]:
    """The file that describes the dataset in a folder, and what it says."""
    found = _settings_among(list(map(str, filter(Path.is_file, folder.iterdir()))), folder)
    return found.popitem() if len(found) == 1 else ("", {})


def _read(path: str) -> dict[str, Any]:
    """Values stay text, or a class called `no` or `08` would come back as a truth value or a number."""
    if suffix_of(path) == ".data":
        values = dict(line.partition("=")[::2] for line in read_lines(path) if not line.startswith("#"))
        return {key.strip().lower(): value.strip() for key, value in values.items()}
    try:
        values = yaml.load(read_bytes(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    return {key.strip().lower(): value for key, value in values.items()} if isinstance(values, dict) else {}


def _settings_among(files: list[str], root: Path) -> dict[str, dict[str, Any]]:
    """Those that best describe a dataset. Other tools' configs mention training too, but name no images."""
    ranked: dict[tuple[bool, ...], dict[str, dict[str, Any]]] = {}
    for path in sorted(path for path in files if path[-5:].lower().endswith(SETTINGS_SUFFIXES)):
        head, darknet = read_head(path, 2**20), suffix_of(path) == ".data"
        usual = stem_of(path).lower() in ("data", "dataset", "obj")
        certain = usual or NAMES_KEY.search(head)
        try:
            values = _read(path) if KEYS.search(head) else {}
        except UserError:
            if certain:
                raise
            continue
        places = list(_places(path, values, root))
        if "names" in values or (certain and values) or any(place.path for place in places):
            rank = "names" in values and not darknet, bool(places), not darknet, stem_of(path) == "data", usual
            ranked.setdefault(rank, {})[path] = values
    return ranked[max(ranked)] if ranked else {}


def _base(values: dict[str, Any]) -> str:
    bases = (values[key] for key in BASE_KEYS if isinstance(values.get(key), str))
    return next((base.replace("\\", "/") for base in bases if not NOT_A_PATH.fullmatch(base)), "")


def _paths(value: Any, key: str = "", depth: int = 3) -> Iterator[tuple[str, str]]:
    """Each value that could be a path, under its keys. The depth is bounded, since YAML can refer to itself."""
    if isinstance(value, str):
        if not NOT_A_PATH.fullmatch(value) or (value.isdecimal() and key == split_named(key)):
            yield key, value.replace("\\", "/")
    elif depth and not key.endswith(NAMES_KEYS):
        for inner, item in value.items() if isinstance(value, dict) else (("", item) for item in value):
            yield from _paths(item, f"{key} {inner}".strip(), depth - 1)


def _places(file: str, values: dict[str, Any], root: Path) -> Iterator[Place]:
    written = [(key, path) for key, path in _paths(values) if not ABOUT_LABELS.search(key)]
    plain = {canonical_split(key) for key, _ in written}
    for key, path in written:
        split = split_named(key)
        if split and (canonical_split(key) == split or split not in plain):
            place = Place(split, path, *_locate(path, Path(file).parent, _base(values), root))
            # `eval = coco` and `test_mode: fast` are not splits.
            if place.path or "/" in path or (canonical_split(key) == split and split not in STAND_INS):
                yield place


def _locate(written: str, folder: Path, base: str, root: Path) -> tuple[str | None, bool]:
    """As written if that exists. Many are from another machine, so otherwise the longest ending that exists here."""
    whole = Path(os.path.expanduser(base), os.path.expanduser(written))  # noqa: PTH111 (it leaves `~nobody` alone)
    for path in (os.path.normpath(folder / whole), os.path.realpath(folder / whole)):
        if os.path.exists(path):  # noqa: PTH110 (a name that is too long is simply absent)
            real, real_root = Path(path).resolve(), root.resolve()
            linked = real.is_relative_to(real_root) and not is_within(path, str(root))
            return str(root / real.relative_to(real_root)) if linked else path, False
    parts = [part for part in whole.parts if part not in (whole.anchor, "..")]
    # `test/images` is never just `images`.
    last = max((index for index, part in enumerate(parts) if index >= len(parts) - 2 and split_named(part)), default=-1)
    starts = range(last + 1 or len(parts))
    endings = [home.joinpath(*parts[start:]) for home in (folder, root) for start in starts]
    if len(parts) > 1:  # Darknet's paths start in the folder above.
        endings.append(folder.parent.joinpath(*parts))
    return next((str(path) for path in endings if os.path.exists(path)), None), True  # noqa: PTH110


def _image_folders(place: Place, root: Path) -> set[str]:
    if not place.path or Path(place.path).is_dir():
        return {place.path} if place.path else set()
    lines = list_lines(place.path) if suffix_of(place.path) == ".txt" else []
    written = {folder_of(line) for line in lines if suffix_of(line) in IMAGE_SUFFIXES and folder_of(line)}
    found = (_locate(folder, Path(place.path).parent, "", root) for folder in written)
    return {path for path, guessed in found if path and not guessed}


def _lists(tree: Tree, places: list[Place]) -> Lists:
    for place, other in permutations(places, 2):
        if place.guessed and place.path and other.path and place in places and place.written != other.written:
            first = place.path == other.path and other.guessed and places.index(place) < places.index(other)
            # An ending that lands on, or around, what another path names is not the folder that was meant.
            if is_within(other.path, place.path) and not first:
                places = [item._replace(path=None) if item is place else item for item in places]
    lists = Lists(source=tree.shown(tree.settings_file), customary=True)
    for split, written, path, _ in places:
        if path:
            lists.places.setdefault(split, []).append(path)
        elif split == "test":
            lists.absent.append(split)
        else:
            lists.problems.append(f"{tree.settings_file}: the {split} images, {written!r}, are not under {tree.root}.")
    lists.complete = "train" in lists.places
    if outside := [place.path for place in places if place.path and not is_within(place.path, tree.root)]:
        lists.source += f", which points to {', '.join(outside)}"
    return lists
