"""What a reader returns: the labels as written, before any check. `assembly.py` turns a listing into a dataset."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from ssod_jax.errors import UserError
from ssod_jax.types import ImageSource, MaskSource, Task

CONTINUOUS = (0, 0)
ONE_BASED_INCLUSIVE = (-1, 0)
ZERO_BASED_INCLUSIVE = (0, 1)
"""Pixel conventions, as what to add to a box's near corner and to its far corner."""

type Shape = bytes | msgspec.Raw
"""An outline as COCO JSON. A `Raw` is a view into the label file's bytes, which saves copying most of them."""


class Outlines(NamedTuple):
    """One image's polygons and run-length masks. Each stays COCO JSON, which is compact, until it is drawn."""

    names: Sequence[str | None]
    """None marks a region where the truth is unknown."""
    shapes: Sequence[Shape]
    normalised: bool = False


class LabelMap(NamedTuple):
    """A mask whose value `i + 1` stands for `names[i]`."""

    source: str | MaskSource
    names: tuple[str, ...]


@dataclass(slots=True, eq=False)
class Entry:
    """One image and its objects."""

    id: str
    image: str | ImageSource
    """A path, whose header is yet to be checked, or a source whose upright size is `size`."""
    origin: str | None
    """The file that labels it. None if it is unlabelled, which is not the same as empty."""
    names: Sequence[str] = ()
    boxes: Sequence[Sequence[float | None]] = ()
    size: tuple[int, int] | None = None
    """The width and height that the labels declare."""
    convention: tuple[int, int] = CONTINUOUS
    normalised: bool = False
    """Whether the boxes are fractions of the image's size."""
    difficult: Sequence[bool] | None = None
    crowd: Sequence[bool] | None = None
    areas: Sequence[float | None] | None = None
    mask: Outlines | LabelMap | None = None
    coco_id: int | str | None = None
    group: str | None = None
    split: str | None = None
    """As its label file states it."""
    rotations: Sequence[float] | None = None
    """Degrees by which each box is turned about its centre."""

    @property
    def image_name(self) -> str:
        return self.image if isinstance(self.image, str) else self.image.name


@dataclass
class Labels:
    """What one format's label files say, before the entries are sorted into splits."""

    entries: list[Entry]
    classes: Sequence[str] = ()
    task: Task = "detection"
    split_source: str = "the label files' names"
    """Where `Entry.split` came from."""
    backgrounds: bool = False
    """Whether an image without a label file has no objects, as opposed to no labels."""
    all_images_given: bool = False
    """Whether the entries settle which images there are, and folders say nothing more about their splits."""
    category_ids: Mapping[str, Mapping[str, int | str]] = field(default_factory=dict)
    """By label file."""
    files: Sequence[str] = ()


@dataclass
class Listing:
    splits: dict[str, list[Entry]]
    classes: Sequence[str] = ()
    """Those declared for training, in order. Any other name that the objects use is added after them."""
    lists: dict[str, list[Entry]] = field(default_factory=dict)
    task: Task = "detection"
    category_ids: dict[str, Mapping[str, int | str]] = field(default_factory=dict)
    """By split."""
    hashed: set[Entry] = field(default_factory=set)
    """The entries whose split was drawn by hash, and not given by the user."""

    def entries(self) -> list[Entry]:
        """Each entry once, however many lists hold it."""
        return list(dict.fromkeys(entry for part in (*self.splits.values(), *self.lists.values()) for entry in part))

    def names(self) -> list[str]:
        """The declared classes, and then the others in use."""
        return list(dict.fromkeys([*self.classes, *names_used(self.entries())]))


WHOLE_IMAGE = ((0.0, 0.0, 1.0, 1.0),)


def recognition_entry(
    id: str, image: str | ImageSource, origin: str, name: str, size: tuple[int, int] | None = None
) -> Entry:
    return Entry(id, image, origin, (name,), WHOLE_IMAGE, size, normalised=True)


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Each name once, sorted with 2 before 10."""
    return sorted(set(names), key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))


def names_used(entries: Iterable[Entry]) -> list[str]:
    return in_natural_order(name for entry in entries for name in entry.names)


def join(listings: Mapping[str, Listing]) -> Listing:
    """Joins splits and classes by name. Each part's own splits remain as lists, named `PART/SPLIT`."""
    if len({listing.task for listing in listings.values()}) > 1:
        raise UserError(f"Detection and recognition datasets cannot be joined: {', '.join(listings)}.")
    joined = Listing({}, task=next(iter(listings.values())).task)
    for part, listing in listings.items():
        joined.classes = list(dict.fromkeys([*joined.classes, *listing.classes]))
        joined.hashed |= listing.hashed
        for name, entries in listing.splits.items():
            joined.splits.setdefault(name, []).extend(entries)
        for name, entries in (listing.splits | listing.lists).items():
            joined.lists[f"{part}/{name}"] = entries
        for name, ids in listing.category_ids.items():
            joined.category_ids.setdefault(name, ids)
            joined.category_ids[f"{part}/{name}"] = ids
    # VOC2007's test split should stay usable beside VOC2012's, which has no labels.
    for name, entries in joined.splits.items():
        joined.splits[name] = [entry for entry in entries if entry.origin] or entries
    return joined
