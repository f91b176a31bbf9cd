"""Masks that lie apart from the boxes: VOC's or SBD's PNGs, or COCO's outlines. They never add an image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Entry, LabelMap, Listing
from ssod_jax.data.masks import MaskFile
from ssod_jax.data.probing import probe
from ssod_jax.data.readers import coco
from ssod_jax.data.readers.paths import stem_of
from ssod_jax.data.readers.text import class_name, read_lines
from ssod_jax.errors import UserError
from ssod_jax.types import IGNORE

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog"),
    *("horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
MASKS_SAMPLED = 10


def attach_masks(entries: Sequence[Entry], place: Path, listing: Listing, findings: Findings) -> int:
    """Joins by the image's stem, and returns how many entries got a mask."""
    if not place.exists():
        raise UserError(f"There are no masks at {place}.")
    folder = place / "SegmentationClass" if (place / "SegmentationClass").is_dir() else place
    if label_maps := sorted(map(str, folder.glob("*.png"))):
        return attach_label_maps(entries, label_maps, listing, findings)
    files = [place] if place.is_file() else [*place.glob("instances*.json"), *place.glob("*/instances*.json")]
    by_stem, joined = {entry.id: entry for entry in entries}, 0
    for path in map(str, sorted(files)):
        for source in coco.entries_of(coco.read_coco(path), path, findings):
            if source.mask and source.id in by_stem:
                by_stem[source.id].mask = source.mask
                joined += 1
    return joined


def attach_label_maps(entries: Sequence[Entry], masks: Sequence[str], listing: Listing, findings: Findings) -> int:
    """Gives entries the PNG masks that share their stems, and returns how many had one."""
    by_stem = {stem_of(path): path for path in masks}
    pairs = [(entry, by_stem[entry.id]) for entry in entries if entry.id in by_stem]
    if pairs and (names := _named_order(Path(masks[0]).parent) or _evident_order(pairs, listing)):
        for entry, path in pairs:
            entry.mask = LabelMap(path, names)
    elif pairs:
        kind = "masks left unused, since their values fit no known order of classes (give it in class_names.txt)"
        findings.notes[kind] += [entry.id for entry, _ in pairs]
    return len(pairs)


def _named_order(folder: Path) -> tuple[str, ...]:
    """What the values from 1 up stand for, by LabelMe's or CVAT's file. Its first line is the background."""
    for path in (place / name for place in (folder, folder.parent) for name in ("class_names.txt", "labelmap.txt")):
        if path.is_file():
            lines = [line for line in read_lines(str(path)) if not line.startswith("#")]
            return tuple(class_name(line.partition(":")[0]) for line in lines[1:])
    return ()


def _evident_order(pairs: Sequence[tuple[Entry, str]], listing: Listing) -> tuple[str, ...]:
    """VOC's order or the dataset's own: whichever makes a few masks show the classes that their boxes name."""
    fits = dict.fromkeys([VOC_CLASSES, tuple(listing.names())], 0)
    for entry, path in [pair for pair in pairs if pair[0].names][:MASKS_SAMPLED]:
        try:
            values = np.flatnonzero(np.bincount(MaskFile(path, 1, probe(path).stamp).read().ravel())[1:IGNORE])
        except UserError:  # It will be named when all the masks are checked.
            return VOC_CLASSES
        for order in fits:
            fits[order] += sum(value < len(order) and order[value] in entry.names for value in values.tolist())
    return max(fits, key=fits.__getitem__) if any(fits.values()) else ()
