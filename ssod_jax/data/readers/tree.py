"""A dataset's files, listed once: which image a label means, and which split a path names."""

import copy
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import takewhile
from pathlib import Path

from ssod_jax.data.dataset import canonical_split
from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Entry, Listing
from ssod_jax.data.splits import stable_fraction
from ssod_jax.errors import UserError
from ssod_jax.io.images import IMAGE_SUFFIXES

MANY_NAMESAKES = 16
"""As when each of many clips numbers its frames from 1. Comparing them all would take quadratic time."""
VAL_SHARE = 0.2
"""Of a dataset that names no splits."""
SPLIT_WORD = re.compile(r"(?<![a-z])(train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)(?![a-z])", re.IGNORECASE)
IMAGE_FOLDER = re.compile(r"image|img|frame|^(train|val|test)", re.IGNORECASE)
MASK_FOLDER = re.compile(r"(segmentation(class|object).*|masks?|panoptic_.*|.*visuali[sz]ation)$", re.IGNORECASE)


# Paths here are strings, since a Path for each of COCO's files would cost seconds.
def folder_of(path: str) -> str:
    return path.rpartition(os.sep)[0]


def name_of(path: str) -> str:
    return path.rpartition(os.sep)[2]


def stem_of(path: str) -> str:
    """macOS stores accents apart from their letters, and label files seldom do."""
    return unicodedata.normalize("NFC", name_of(path).rpartition(".")[0])


def suffix_of(path: str) -> str:
    _, dot, suffix = name_of(path).rpartition(".")
    return dot and dot + suffix.lower()


def image_stem(written: str) -> str:
    """Of an image's name as a label file gives it: with either kind of slash, and with or without its suffix."""
    name = written.replace("\\", "/").rpartition("/")[2]
    stem, dot, suffix = name.rpartition(".")
    return unicodedata.normalize("NFC", stem if dot + suffix.lower() in IMAGE_SUFFIXES else name)


@lru_cache(maxsize=4096)
def split_named(text: str) -> str | None:
    """The split that a relative path names in its innermost part that names exactly one."""
    for part in reversed(text.split(os.sep)):  # noqa: PTH206
        if len(words := {canonical_split(word.lower()) for word in SPLIT_WORD.findall(part)}) == 1:
            return words.pop()
    return None


def _walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Follows links, but not in circles. Hidden files, such as those that macOS adds to archives, are passed over."""
    if (real := os.path.realpath(folder)) not in above:
        for item in os.scandir(folder):
            if not item.name.startswith((".", "__MACOSX")):
                yield from _walk(item.path, (*above, real)) if item.is_dir() else (item.path,)


class Tree:
    def __init__(self, root: Path, only: Path | None = None) -> None:
        """`only` is the label file that the user named, if any."""
        self.root, self.only = str(root), str(only) if only else None
        self._files: dict[str, list[str]] = defaultdict(list)
        for path in sorted(_walk(self.root)):
            self._files[suffix_of(path)].append(path)
        self.all_images = sorted(path for suffix in IMAGE_SUFFIXES for path in self._files[suffix])
        if not self.all_images:  # A folder of labels alone usually lies beside the folder of images.
            siblings = [path for path in root.parent.iterdir() if IMAGE_FOLDER.search(path.name) and path.is_dir()]
            files = (path for sibling in siblings for path in _walk(str(sibling)))
            self.all_images = sorted(path for path in files if suffix_of(path) in IMAGE_SUFFIXES)

    def among(self, images: list[str]) -> "Tree":
        """The same files, but with only these images to pair labels with."""
        narrowed = copy.copy(self)
        vars(narrowed).pop("by_stem", None)
        narrowed.images = images
        return narrowed

    def files(self, *suffixes: str) -> list[str]:
        return [path for suffix in suffixes for path in self._files.get(suffix, ())]

    def labels(self, *suffixes: str) -> list[str]:
        """The files to read a whole split's labels from."""
        return [path for path in self.files(*suffixes) if self.only in (None, path)]

    def relative(self, path: str) -> str:
        return path.removeprefix(
            self.root if f"{path}{os.sep}".startswith(self.root + os.sep) else folder_of(self.root)
        )

    def split_of(self, path: str) -> str | None:
        """By the file's folders."""
        return split_named(self.relative(folder_of(path)))

    def splits_of_files(self, files: Iterable[str], findings: Findings) -> dict[str, str | None]:
        """A label file for all the images often lies beside the files for its splits, and is then left out."""
        splits = {path: split_named(self.relative(path)) for path in files}
        for path in [path for path, split in splits.items() if not split] if any(splits.values()) else ():
            findings.notes["label files that name no split, left out"].append(name_of(path))
            del splits[path]
        return splits

    @cached_property
    def images(self) -> list[str]:
        """Without those in folders of masks."""
        folders = {folder_of(path) for path in self.all_images}
        masks = {f for f in folders if any(map(MASK_FOLDER.match, self.relative(f).split(os.sep)))}  # noqa: PTH206
        return [path for path in self.all_images if folder_of(path) not in masks] or self.all_images

    @cached_property
    def by_stem(self) -> dict[str, list[str]]:
        images: dict[str, list[str]] = {}
        for path in self.images:
            images.setdefault(stem_of(path), []).append(path)
        return images

    def find_image(self, written: str, label: str, where: str = "") -> str:
        """Pairs by stem, since paths and suffixes in label files go stale. The rest only chooses among namesakes."""
        candidates = self.by_stem.get(image_stem(written), ())
        if len(candidates) == 1:
            return candidates[0]
        if not candidates:
            raise UserError(f"{where or label}: its image {written!r} is not under {self.root}.")
        if len(candidates) > MANY_NAMESAKES:
            candidates = self._nearby(written, label) or candidates
        ranked = sorted(((self._likeness(path, written, label), path) for path in candidates), reverse=True)
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            raise UserError(f"{where or label}: its image {written!r} could be {ranked[1][1]} or {ranked[0][1]}.")
        return ranked[0][1]

    @cached_property
    def _by_folder_and_stem(self) -> dict[tuple[str, str], list[str]]:
        images: dict[tuple[str, str], list[str]] = {}
        for path in self.images:
            for folder in set(Path(self.relative(path)).parts[:-1]):
                images.setdefault((folder, stem_of(path)), []).append(path)
        return images

    def _nearby(self, written: str, label: str) -> list[str]:
        """The namesakes under the written folder, or else under the label's nearest folder that rules some out."""
        stem, folder = image_stem(written), Path(written.replace("\\", "/")).parent.name
        names = folder, *reversed(Path(self.relative(label)).parts[:-1])
        groups = (self._by_folder_and_stem.get((name, stem), []) for name in names)
        return next((group for group in groups if 0 < len(group) < len(self.by_stem[stem])), [])

    def _likeness(self, path: str, written: str, label: str) -> tuple[int, ...]:
        wanted, parts = written.replace("\\", "/").split("/"), path.split(os.sep)  # noqa: PTH206
        split = split_named(self.relative(label))
        label_parts = {*re.split(r"[/\\_.]", self.relative(label)), *label.split(os.sep)}  # noqa: PTH206
        return (
            sum(takewhile(bool, map(str.__eq__, wanted[-2::-1], parts[-2::-1]))),
            len(wanted) == 1 and folder_of(path) == folder_of(label),
            split is not None and split == self.split_of(path),
            len(label_parts.intersection(parts[:-1])),
            wanted[-1] == parts[-1],
        )

    def listing(
        self, placed: Iterable[tuple[str | None, Entry]], findings: Findings, classes: Iterable[str] = ()
    ) -> Listing:
        """Groups entries by split. Those in none go to train or val by a hash of their names."""
        placed = list(placed)
        by_hash = not any(split for split, _ in placed)
        splits: dict[str, dict[str, Entry]] = defaultdict(dict)
        for split, entry in placed:
            if not split and not by_hash:
                findings.notes["labelled images in no split, used for training"].append(entry.id)
            held = by_hash and stable_fraction(entry.group or entry.id, "split") < VAL_SHARE
            first = splits["val" if held else split or "train"].setdefault(entry.image_name, entry)
            if first is not entry:
                findings.problems.append(f"{entry.image_name} is labelled twice: in {first.origin} and {entry.origin}.")
        if by_hash and list(splits) == ["val"]:
            splits = {"train": splits["val"]}
        listing = Listing({name: list(entries.values()) for name, entries in splits.items()}, list(classes))
        if by_hash:  # Which side a rare class falls on is then no mistake of the user's.
            listing.classes = listing.names()
        return listing

    def add_unlabelled(self, listing: Listing, findings: Findings) -> Listing:
        """Images that no label mentions form a split if their folder names a new one, and are otherwise left out."""
        if self.only:
            return listing
        used, labelled = {entry.image for entry in listing.entries()}, set(listing.splits)
        for path in (path for path in self.images if path not in used and path.startswith(self.root + os.sep)):
            if (split := self.split_of(path)) and split not in labelled:
                listing.splits.setdefault(split, []).append(Entry(stem_of(path), path, None))
            else:
                findings.notes["images without labels, left out"].append(name_of(path))
        return listing
