"""Masks that lie apart from the boxes: VOC's or SBD's PNGs, or COCO's outlines. They never add an image."""

from collections.abc import Sequence
from pathlib import Path

from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Entry, Listing
from ssod_jax.data.readers import coco
from ssod_jax.data.readers.voc import attach_label_maps
from ssod_jax.errors import UserError


def attach_masks(entries: Sequence[Entry], place: Path, listing: Listing, findings: Findings) -> int:
    """Joins by the image's stem, and returns how many entries got a mask."""
    if not place.exists():
        raise UserError(f"There are no masks at {place}.")
    folder = place / "SegmentationClass" if (place / "SegmentationClass").is_dir() else place
    if label_maps := sorted(map(str, folder.glob("*.png"))):
        return attach_label_maps(entries, label_maps, listing)
    files = [place] if place.is_file() else [*place.glob("instances*.json"), *place.glob("*/instances*.json")]
    by_stem, joined = {entry.id: entry for entry in entries}, 0
    for path in map(str, sorted(files)):
        for source in coco.entries_of(coco.read_json(path, coco.CocoFile), path, findings):
            if source.mask and source.id in by_stem:
                by_stem[source.id].mask = source.mask
                joined += 1
    return joined
