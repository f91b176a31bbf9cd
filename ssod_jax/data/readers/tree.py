"""A dataset's files, listed once: which image a label means, and which split a file's folders name."""

import copy
import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ssod_jax.data.findings import Findings
from ssod_jax.data.readers.paths import (
    TRAINING,
    folder_of,
    image_stem,
    is_within,
    name_of,
    parts_of,
    split_named,
    stem_of,
    suffix_of,
    written_name,
)
from ssod_jax.errors import UserError
from ssod_jax.io.images import IMAGE_SUFFIXES

MANY_NAMESAKES = 16
"""As when each of many clips numbers its frames from 1. Comparing them all would take quadratic time."""
IMAGE_FOLDER = re.compile(r"image|img|frame|^(train|val|test)", re.IGNORECASE)
DRAWN_FOLDER = re.compile(r"(segmentation(class|object).*|panoptic_.*|.*visuali[sz]ation)$", re.IGNORECASE)
MASK_FOLDER = re.compile(r"masks?$", re.IGNORECASE)
"""It may hold masks, or photographs of people who wear them."""
UNREAD_SUFFIXES = frozenset(
    {".avif", ".heic", ".heif", ".gif", ".jp2", ".jxl", ".exr", ".tga", ".psd", ".dcm", ".dng", ".cr2", ".nef", ".arw"}
)
"""Images, whether or not this install can decode them."""


def walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Follows links, but not in circles. Hidden files, such as those that macOS adds to archives, are passed over."""
    if (real := os.path.realpath(folder)) not in above:
        for item in os.scandir(folder):
            if not item.name.startswith((".", "__MACOSX")):
                yield from walk(item.path, (*above, real)) if item.is_dir() else (item.path,)


class Tree:
    def __init__(self, root: Path, files: Iterable[str], only: Path | None = None) -> None:
        """`only` is the label file that the user named, if any."""
        self.root, self.only = str(root), str(only) if only else None
        self.by_suffix: dict[str, list[str]] = defaultdict(list)
        for path in sorted(set(files)):
            self.by_suffix[suffix_of(path)].append(path)
        self.all_images = sorted(self.files(*IMAGE_SUFFIXES))
        self.beside: list[str] = []
        """Where the folder holds labels alone: the loose files of the folder around it, such as lists of splits."""
        if not self.all_images:
            around = sorted(root.parent.iterdir())
            siblings = [str(path) for path in around if IMAGE_FOLDER.search(path.name) and path.is_dir()]
            self.all_images = sorted(p for p in chain(*map(walk, siblings)) if suffix_of(p) in IMAGE_SUFFIXES)
            self.beside = [str(path) for path in around if path.is_file()] if self.all_images else []
        self.settings: dict[str, Any] = {}
        """What its `data.yaml` or `obj.data` says, by keys in lower case."""
        self.settings_file = ""
        self.used: set[str] = set()
        """The files that play a part, other than images and label files."""
        self.foreign: set[str] = set()
        """The settings and lists of an export in another format, which say nothing about this one's splits."""
        self._splits: dict[str, str | None] = {}

    def among(self, images: list[str]) -> "Tree":
        """The same files, but with only these images to pair labels with."""
        narrowed = copy.copy(self)
        for cached in ("by_stem", "_by_folder_and_stem"):
            vars(narrowed).pop(cached, None)
        narrowed.images = images
        return narrowed

    def files(self, *suffixes: str) -> list[str]:
        return [path for suffix in suffixes for path in self.by_suffix.get(suffix, ())]

    def labels(self, *suffixes: str) -> list[str]:
        """The files to read labels from."""
        return [path for path in self.files(*suffixes) if self.only in (None, path)]

    def relative(self, path: str) -> str:
        return path.removeprefix(self.root if is_within(path, self.root) else folder_of(self.root))

    def shown(self, path: str) -> str:
        """For a message that has already named the root."""
        return path.removeprefix(self.root + os.sep)

    def split_of(self, path: str) -> str | None:
        """By the file's folders. The innermost decides, but `train` within a held-out split is a class."""
        if (folder := folder_of(path)) not in self._splits:
            named = self._named_folders(folder)
            while len(named) > 1 and (named[0][1] in TRAINING or self._holds_all_splits(named[0][0])):
                del named[0]
            self._splits[folder] = next((s for _, s in reversed(named) if s not in TRAINING or len(named) == 1), None)
        return self._splits[folder]

    def _named_folders(self, folder: str) -> list[tuple[str, str]]:
        parts = parts_of(self.relative(folder))
        return [(str(Path(*parts[: n + 1])), s) for n, part in enumerate(parts) if (s := split_named(part))]

    def _holds_all_splits(self, relative: str) -> bool:
        """As `test_project/` may: it has several splits within it, and there is no training split outside it."""
        within = [path for path in self._split_folders if is_within(path, relative) and path != relative]
        outside = {split for path, split in self._split_folders.items() if not is_within(path, relative)}
        return len({self._split_folders[path] for path in within}) > 1 and outside.isdisjoint(TRAINING)

    @cached_property
    def _split_folders(self) -> dict[str, str]:
        return dict(chain.from_iterable(map(self._named_folders, set(map(folder_of, self.all_images)))))

    def split_of_table(self, path: str) -> str | None:
        """Of a file that labels many images: by its name, or else by its folders."""
        return split_named(name_of(path)) or self.split_of(path)

    def splits_of_tables(self, files: Iterable[str], findings: Findings) -> dict[str, str | None]:
        """A label file for all the images often lies beside the files for its splits, and is then left out."""
        splits = {path: self.split_of_table(path) for path in files}
        for path in [path for path, split in splits.items() if not split] if any(splits.values()) else ():
            findings.notes["label files that name no split, left out"].append(name_of(path))
            del splits[path]
        return splits

    def _folders_like(self, pattern: re.Pattern[str]) -> set[str]:
        folders = set(map(folder_of, self.all_images))
        return {folder for folder in folders if any(map(pattern.match, parts_of(self.relative(folder))))}

    @cached_property
    def images(self) -> list[str]:
        """Those that a label can mean: not the masks or drawings of other images."""
        drawn, doubtful = self._folders_like(DRAWN_FOLDER), self._folders_like(MASK_FOLDER)
        if doubtful:
            others = {stem_of(path) for path in self.all_images if folder_of(path) not in doubtful}
            labels = {(name_of(folder_of(p)), image_stem(stem_of(p))) for p in self.files(".txt", ".xml", ".json")}
            inside = [(folder_of(path), stem_of(path)) for path in self.all_images if folder_of(path) in doubtful]
            labelled = {folder for folder, stem in inside if (name_of(folder), stem) in labels}
            drawn |= doubtful - labelled - {folder for folder, stem in inside if stem not in others}
        return [path for path in self.all_images if folder_of(path) not in drawn] or self.all_images

    def photographs(self, labelled: Container[str]) -> list[str]:
        """The images, without those in a folder of masks that no label points into."""
        masks = self._folders_like(MASK_FOLDER) | self._folders_like(DRAWN_FOLDER)
        masks -= {folder_of(path) for path in self.all_images if path in labelled} if masks else set()
        return [path for path in self.all_images if folder_of(path) not in masks]

    @cached_property
    def by_stem(self) -> dict[str, list[str]]:
        images: dict[str, list[str]] = {}
        for path in self.images:
            images.setdefault(stem_of(path), []).append(path)
        return images

    @cached_property
    def _set_aside(self) -> dict[tuple[str, str], list[str]]:
        """Images taken for masks, by their folder's name and their stem, for a label that spells both out."""
        images: dict[tuple[str, str], list[str]] = {}
        for path in sorted(set(self.all_images) - set(self.images)):
            if MASK_FOLDER.match(folder := name_of(folder_of(path))):
                images.setdefault((folder, stem_of(path)), []).append(path)
        return images

    def candidates(self, written: str) -> Sequence[str]:
        """By stem, since paths and suffixes in label files go stale. `a.png` may also be the stem of `a.png.jpg`."""
        name, stem = written_name(written), image_stem(written)
        if self._set_aside and (found := self._set_aside.get((Path(written.replace("\\", "/")).parent.name, stem))):
            return found
        found = self.by_stem.get(stem, [])
        if name != stem and name in self.by_stem and name not in map(name_of, found):
            return self.by_stem[name]
        return found or (self.by_stem.get(image_stem(unquote(name)), []) if "%" in name else [])

    def has_image(self, label: str) -> bool:
        """Whether a file is named after an image."""
        return (stem := stem_of(label)) in self.by_stem or bool(self.candidates(stem))

    def find_image(self, written: str, label: str, where: str = "", prefer: Container[str] = ()) -> str:
        """The written folders, and where the label lies, only choose among namesakes."""
        candidates = self.candidates(written)
        if len(candidates) == 1:
            return candidates[0]
        if not candidates:
            raise UserError(f"{where or label}: its image {written!r} {self._absence(written)}.")
        if len(candidates) > MANY_NAMESAKES:
            candidates = self._nearby(stem_of(candidates[0]), written, label) or candidates
        ranked = sorted(((self._likeness(path, written, label, prefer), path) for path in candidates), reverse=True)
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            raise UserError(f"{where or label}: its image {written!r} could be {ranked[1][1]} or {ranked[0][1]}.")
        return ranked[0][1]

    def _absence(self, written: str) -> str:
        unread = self.unread_images.get(written_name(written)) or self.unread_images.get(stem_of(written_name(written)))
        return f"is {unread}, of a kind that is not read" if unread else f"is not under {self.root}"

    @cached_property
    def unread_images(self) -> dict[str, str]:
        """By stem."""
        return {stem_of(path): path for path in self.files(*UNREAD_SUFFIXES - IMAGE_SUFFIXES)}

    @cached_property
    def _by_folder_and_stem(self) -> dict[tuple[str, str], list[str]]:
        images: dict[tuple[str, str], list[str]] = {}
        for path in self.images:
            for folder in set(Path(self.relative(path)).parts[:-1]):
                images.setdefault((folder, stem_of(path)), []).append(path)
        return images

    def _nearby(self, stem: str, written: str, label: str) -> list[str]:
        """The namesakes under the written folder, or else under the label's nearest folder that rules some out."""
        names = Path(written.replace("\\", "/")).parent.name, *reversed(Path(self.relative(label)).parts[:-1])
        groups = (self._by_folder_and_stem.get((name, stem), []) for name in names)
        return next((group for group in groups if 0 < len(group) < len(self.by_stem[stem])), [])

    def _likeness(self, path: str, written: str, label: str, prefer: Container[str]) -> tuple[int, ...]:
        wanted, parts = written.replace("\\", "/").split("/"), parts_of(path)
        split = self.split_of_table(label)
        label_parts = {*re.split(r"[/\\_.]", self.relative(label)), *parts_of(label)}
        return (
            sum(takewhile(bool, map(str.__eq__, wanted[-2::-1], parts[-2::-1], strict=False))),
            len(wanted) == 1 and folder_of(path) == folder_of(label),
            folder_of(label) == labels_folder(folder_of(path)),
            split is not None and split == self.split_of(path),
            path in prefer,
            len(label_parts.intersection(parts[:-1])),
            wanted[-1] == parts[-1],
        )


def labels_folder(images: str) -> str:
    """Where YOLO's layout keeps the labels for a folder of images."""
    head, found, tail = f"{images}{os.sep}".rpartition(f"{os.sep}images{os.sep}")
    return f"{head}{os.sep}labels{os.sep}{tail}"[:-1] if found else f"{folder_of(images)}{os.sep}labels"
