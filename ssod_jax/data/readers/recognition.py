"""Recognition from a folder for each class, and from GTSRB's tables named `GT-*.csv`."""

import re
from collections.abc import Sequence

from ssod_jax.data.dataset import SPLITS, canonical_split
from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Entry, Labels, names_used, recognition_entry
from ssod_jax.data.readers.paths import folder_of, image_stem, is_within, name_of, parts_of, split_named, stem_of
from ssod_jax.data.readers.table import read_rows
from ssod_jax.data.readers.text import class_name
from ssod_jax.data.readers.tree import Tree
from ssod_jax.errors import UserError

GTSRB_COLUMNS = {"file": ("filename",), "class": ("classid",)}
TRACK_AND_FRAME = re.compile(r"(\d{5})_\d{5}")
NOT_CLASSES = {"images", "image", "imgs", "img", "jpegimages", "labels", "annotations", "ann", "ground_truth"}
"""These mark a detection dataset whose labels are missing."""


def _places(tree: Tree, images: Sequence[str]) -> dict[str, tuple[str | None, str | None]]:
    """The split and the class of each folder. `train` is a split only if it holds folders; it is also a vehicle."""
    folders = {folder: parts_of(tree.relative(folder))[1:] for folder in map(folder_of, images)}
    tops = {parts[0] for parts in folders.values() if len(parts) > 1}
    named = {split_named(parts[0]) for parts in folders.values() if parts} - {None}
    has_splits = any(canonical_split(top.lower()) in SPLITS or (split_named(top) and len(named) > 1) for top in tops)
    places: dict[str, tuple[str | None, str | None]] = {}
    for folder, parts in folders.items():
        if has_splits and parts and (split := split_named(parts[0])):
            # Unpacking an archive often doubles its folder.
            inner = parts[2:] if len(parts) > 2 and parts[0] == parts[1] else parts[1:]
            places[folder] = split, inner[0] if inner else None
        else:
            places[folder] = None, parts[0] if parts and not has_splits else None
    return places


def find_folders(tree: Tree) -> list[str]:
    images = [] if tree.only else [path for path in tree.all_images if is_within(path, tree.root)]
    names = {name for _, name in _places(tree, images).values() if name}
    only_splits = all(map(split_named, names)) and len(set(map(split_named, names))) > 1
    return images if len(names) > 1 and NOT_CLASSES.isdisjoint(map(str.lower, names)) and not only_splits else []


def read_folders(tree: Tree, files: Sequence[str], findings: Findings) -> Labels:
    places, entries = _places(tree, files), []
    labelled = {split for split, name in places.values() if name}
    for path in files:
        split, name = places[folder_of(path)]
        if name:
            entries.append(recognition_entry(f"{name}/{stem_of(path)}", path, folder_of(path), class_name(name)))
            entries[-1].split = split
        elif split and split not in labelled:
            entries.append(Entry(stem_of(path), path, None, split=split))
        else:
            findings.notes["images in no class's folder, left out"].append(stem_of(path))
    return Labels(entries, task="recognition", split_source="the folders' names", all_images_given=True)


def find_gtsrb(tree: Tree) -> list[str]:
    return [path for path in tree.labels(".csv") if name_of(path).startswith("GT-")]


def read_gtsrb(tree: Tree, files: Sequence[str], findings: Findings) -> Labels:
    images = {(folder_of(path), image_stem(path)): path for path in tree.all_images}
    entries = []
    for path in files:
        folder, split = folder_of(path), tree.split_of_table(path)
        # One table in the test archive has no classes, and is passed over.
        for where, row in read_rows(path, GTSRB_COLUMNS, tuple(GTSRB_COLUMNS)) or ():
            stem = image_stem(row["file"])
            try:
                image = images.get((folder, stem)) or tree.find_image(row["file"], path)
            except UserError as error:
                findings.problems.append(str(error))
                continue
            if not row["class"]:
                findings.problems.append(f"{where}: the class is empty.")
                continue
            track = TRACK_AND_FRAME.fullmatch(stem)
            entry = recognition_entry(f"{row['class']}/{stem}" if track else stem, image, path, row["class"])
            # A track is 30 frames of one sign. Parting them would make validation a test of memory.
            entry.group = f"{row['class']}/{track[1]}" if track else None
            entry.split = split
            entries.append(entry)
    return Labels(entries, names_used(entries), "recognition", all_images_given=True)
