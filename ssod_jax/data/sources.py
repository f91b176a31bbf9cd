"""From what the user names to a checked dataset."""

import gc
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ssod_jax.data.assembly import assemble
from ssod_jax.data.classes import select_classes
from ssod_jax.data.dataset import Dataset, split_parts
from ssod_jax.data.findings import Findings, Origin
from ssod_jax.data.listing import Listing, join
from ssod_jax.data.readers import FORMATS, read_path
from ssod_jax.data.readers.extra_masks import attach_masks
from ssod_jax.data.readers.tfds import is_prepared, read_tfds
from ssod_jax.data.scenes import DEFAULT_IMAGES, scenes_listing
from ssod_jax.errors import UserError

log = logging.getLogger(__name__)


def open_dataset(
    source: str, *, classes: Sequence[str] = (), masks: str = "", train_split: str = "train", lenient: bool = False
) -> Dataset:
    """Reads and checks a dataset, and raises one error that lists all its problems.

    Args:
        source: a folder, a label file, `FORMAT:PATH`, `tfds:NAME` or `scenes[:N]`, or several joined by `+`.
        classes: the classes to keep, each a name, a merge such as `vehicle=car+bus`, or `top:N`. All, if empty.
        masks: a folder of PNG label maps, or a COCO file, with more masks for the images of `train_split`.
        train_split: only says where `masks` go.
        lenient: `classes` were chosen for another dataset, so those that this one lacks are skipped.

    >>> dataset = open_dataset("scenes:8", classes=["star", "round=ellipse"])
    >>> dataset.classes, len(dataset.split("train"))
    (('star', 'round'), 8)
    """
    dataset, findings = examine(source, classes=classes, masks=masks, train_split=train_split, lenient=lenient)
    findings.raise_problems()
    for line in findings.account():
        log.info(line)
    for line in findings.summary():
        log.warning(line)
    return dataset


def examine(
    source: str, *, classes: Sequence[str] = (), masks: str = "", train_split: str = "train", lenient: bool = False
) -> tuple[Dataset, Findings]:
    """As `open_dataset`, but returns the sound part of the dataset together with what was found."""
    findings = Findings()
    with _no_garbage_collection():
        listings: dict[str, Listing] = {}
        for kind, place in (sources := _parts(source)):
            name = place if kind == "tfds" else Path(place).name or kind
            name = f"{name}_{len(listings) + 1}" if name in listings else name
            listings[name] = _read(kind, place, findings, joined=len(sources) > 1)
        listing = join(listings) if len(listings) > 1 else listings.popitem()[1]
        if not listing.entries():
            findings.raise_problems()
            raise UserError(f"{source} has no labelled images.")
        if masks:
            named = listing.splits | listing.lists
            parts = split_parts(train_split, listing.splits, listing.lists)
            entries = list(dict.fromkeys(entry for part in parts for entry in named[part]))
            if not attach_masks(entries, _absolute(masks), listing, findings):
                raise UserError(f"No mask in {masks} is named like an image of the split {train_split!r}.")
        return assemble(listing, select_classes(listing, classes, lenient), findings), findings


def absolute_source(source: str) -> str:
    """The same source, valid from any working directory."""
    if not source:
        return source
    return "+".join(":".join(filter(None, part)) for part in _parts(source))


def source_paths(source: str) -> list[Path]:
    """The files and folders that it names."""
    return [Path(place) for _, place in _parts(source) if Path(place).is_absolute()]


def _absolute(place: str) -> Path:
    """Links are kept, since a linked folder of labels finds its images beside the link."""
    return Path(os.path.normpath(Path(place).expanduser().absolute()))


def _parts(source: str) -> list[tuple[str, str]]:
    """Each part's kind, which may be empty, and its place. A `+` within an existing path is left alone."""
    pieces, parts = (source or "scenes").split("+"), []
    while pieces:
        runs = ("+".join(pieces[:length]) for length in range(len(pieces), 1, -1))
        written = next((run for run in runs if os.path.exists(_part(run)[1])), pieces[0])  # noqa: PTH110
        parts.append(_part(written))
        del pieces[: written.count("+") + 1]
    return parts


def _part(written: str) -> tuple[str, str]:
    kind, colon, place = written.partition(":")
    if kind == "scenes" or (colon and kind == "tfds" and not is_prepared(_absolute(place))):
        return kind, place
    if not written:
        raise UserError("A + in the data source needs a dataset on each side.")
    return (kind, str(_absolute(place))) if colon and kind in (*FORMATS, "tfds") else ("", str(_absolute(written)))


def _read(kind: str, place: str, findings: Findings, joined: bool) -> Listing:
    if kind == "scenes":
        if place and not (place.isdecimal() and int(place)):
            raise UserError(f"scenes:N needs a number of training images, not {place!r}.")
        findings.origins.append(Origin("scenes", kind, "generated shapes", "the generator"))
        return scenes_listing(int(place or DEFAULT_IMAGES))
    if kind == "tfds" or is_prepared(Path(place)):
        findings.origins.append(Origin(place, "tfds", "a TensorFlow Datasets set", "TFDS"))
        return read_tfds(place, findings)
    return read_path(Path(place), kind, findings, joined)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Millions of small objects without cycles would otherwise be scanned again and again as they pile up."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
