"""From a reader's listing to a dataset. Every format passes through the same checks here."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, count, repeat
from typing import NamedTuple

import numpy as np

from ssod_jax.data.checks import Extent, checked_boxes, label_frame
from ssod_jax.data.classes import Selection, note_lookalikes
from ssod_jax.data.dataset import SPLITS, CocoIds, Dataset
from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Entry, Listing, Outlines
from ssod_jax.data.masks import LABEL_MAP_MODES, MaskFile, OutlineMask, Relabelled, relabelling
from ssod_jax.data.probing import duplicates, probe, probe_all
from ssod_jax.errors import UserError
from ssod_jax.io.images import Header, ImageFile
from ssod_jax.types import Example, ImageSource, MaskSource


class Located(NamedTuple):
    """An entry whose image has been found sound."""

    entry: Entry
    image: ImageSource
    header: Header
    frame: Extent


def assemble(listing: Listing, selection: Selection, findings: Findings) -> Dataset:
    """Whatever has a problem is left out and recorded in `findings`, for the caller to raise or to show."""
    entries, (classes, labels, chosen) = listing.entries(), selection
    note_lookalikes(classes, findings)
    for entry in (entry for entry in entries if "" in entry.names) if "" in classes else ():
        findings.problems.append(f"{entry.origin}: an object of {entry.image_name} has a class without a name.")
    if listing.task == "recognition" and chosen:
        entries = [entry for entry in entries if not entry.names or entry.names[0] in labels]
    _make_ids_unique(entries)
    examples = _examples(list(_locate(entries, findings)), labels, findings)

    splits, overlapping = _disjoint(listing.splits, findings)
    kept_splits, kept_lists = (
        {name: kept for name, part in parts.items() if (kept := [examples[e] for e in part if e in examples])}
        for parts in (splits, listing.lists | overlapping)
    )
    kept_splits = _with_twins_together(kept_splits, {examples[e] for e in listing.hashed if e in examples}, findings)
    named = listing.splits | listing.lists
    return Dataset(
        classes,
        kept_splits,
        listing.task,
        kept_lists,
        unlabelled=frozenset(name for name, part in named.items() if not all(entry.origin for entry in part)),
        undeclared=frozenset(() if chosen else set(classes) - set(listing.classes)),
        groups={entry.id: entry.group for entry in entries if entry.group},
        file_ids={
            name: CocoIds({e.id: e.coco_id for e in named[name] if e.coco_id is not None}, categories)
            for name, categories in listing.category_ids.items()
        },
    )


def _disjoint(
    splits: Mapping[str, list[Entry]], findings: Findings
) -> tuple[dict[str, list[Entry]], dict[str, list[Entry]]]:
    """The splits in order, and apart from them any that shares an image with an earlier one."""
    disjoint: dict[str, list[Entry]] = {}
    overlapping: dict[str, list[Entry]] = {}
    seen: dict[str, str] = {}
    for name in dict.fromkeys([*filter(splits.__contains__, SPLITS), *splits]):
        shared = [entry for entry in splits[name] if entry.image_name in seen]
        (overlapping if shared else disjoint)[name] = splits[name]
        for entry in shared:
            findings.notes[f"images in both {seen[entry.image_name]} and {name}"].append(entry.id)
        seen = dict.fromkeys((entry.image_name for entry in splits[name]), name) | seen
    return disjoint, overlapping


def _with_twins_together(
    splits: dict[str, list[Example]], hashed: set[Example], findings: Findings
) -> dict[str, list[Example]]:
    """Identical images that a hash parted follow the first by name, or one whose split the user gave."""
    moves: dict[Example, str] = {}
    for group in duplicates(splits):
        leader, _ = min(group, key=lambda member: (member[1] in hashed, member[1].id))
        moves |= {example: leader for split, example in group if example in hashed and split != leader}
        if len({moves.get(example, split) for split, example in group}) > 1:
            places = " = ".join(f"{example.id} in {split}" for split, example in group[:3])
            findings.notes["identical images in different splits"].append(places)
    moved = {name: [example for example in part if example not in moves] for name, part in splits.items()}
    for example, name in moves.items():
        moved[name].append(example)
    if "train" in splits and not moved["train"] and hashed.issuperset(moved.get("val", ())):
        moved["train"] = moved.pop("val", [])
    return {name: part for name, part in moved.items() if part}


def _make_ids_unique(entries: Sequence[Entry]) -> None:
    """Images that share a stem are told apart by as few of their folders as it takes."""
    by_id = defaultdict(list)
    for entry in entries:
        by_id[entry.id].append(entry)
    for namesakes in (group for group in by_id.values() if len(group) > 1):
        paths = [entry.image_name.split(os.sep) for entry in namesakes]  # noqa: PTH206
        distinct = len(set(map(tuple, paths)))
        depth = next(depth for depth in count(1) if len({tuple(path[-depth:]) for path in paths}) == distinct)
        for entry, path in zip(namesakes, paths, strict=True):
            entry.id = "/".join(path[-depth:]) if depth == 1 else "/".join([*path[-depth:-1], entry.id])


def _locate(entries: Sequence[Entry], findings: Findings) -> Iterator[Located]:
    probes = iter(probe_all([entry.image for entry in entries if isinstance(entry.image, str)]))
    for entry in entries:
        if not isinstance(entry.image, str):
            assert entry.size
            yield Located(entry, entry.image, *_as_declared(entry.size))
        elif isinstance(result := next(probes), str):
            findings.problems.append(result)
        else:
            try:
                frame = label_frame(entry.size, result.header, f"{entry.origin}: {entry.image}")
            except UserError as error:
                findings.problems.append(str(error))
            else:
                if result.short:
                    findings.repairs["JPEGs read without their missing last bytes"].append(entry.id)
                yield Located(entry, ImageFile(entry.image, result.stamp, result.header.deep), result.header, frame)


@cache
def _as_declared(size: tuple[int, int]) -> tuple[Header, Extent]:
    return Header(size, 1, "", "RGB"), Extent(size)


def _examples(located: Sequence[Located], labels: Mapping[str, int], findings: Findings) -> dict[Entry, Example]:
    """Objects are checked in one array for the whole dataset, and each example takes a slice of it."""
    entries = [item.entry for item in located]
    owners = (
        np.repeat(np.arange(len(entries)), [len(entry.names) for entry in entries]) if entries else np.zeros(0, int)
    )
    boxes, sound = checked_boxes(entries, [item.frame for item in located], owners, findings)
    numbers = np.array([labels.get(name, -1) for entry in entries for name in entry.names], np.int32)
    keep = sound & (numbers >= 0)

    def column(field: str, default: object, dtype: type) -> np.ndarray:
        values = (getattr(entry, field) or repeat(default, len(entry.names)) for entry in entries)
        return np.fromiter(chain.from_iterable(values), dtype, len(keep))[keep]

    boxes, numbers = boxes[keep], numbers[keep]
    difficult, crowd = column("difficult", False, bool), column("crowd", False, bool)
    areas = column("areas", None, np.float64)
    areas = np.where(np.isnan(areas), (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), areas)
    bounds = np.searchsorted(owners[keep], np.arange(len(entries) + 1)).tolist()
    tables: dict[tuple[str, ...], bytes] = {}
    examples = {}
    for item, start, end in zip(located, bounds, bounds[1:], strict=False):
        entry, own = item.entry, slice(start, end)
        mask = _mask(item, labels, tables, findings) if entry.mask else None
        objects = boxes[own], numbers[own], difficult[own], crowd[own], areas[own] if entry.areas else None
        width, height = item.header.size
        examples[entry] = Example(entry.id, item.image, width, height, *objects, mask)
    return examples


def _mask(
    item: Located, labels: Mapping[str, int], tables: dict[tuple[str, ...], bytes], findings: Findings
) -> MaskSource | None:
    mask = item.entry.mask
    if isinstance(mask, Outlines):
        return OutlineMask(mask, labels, *item.frame, item.image.name)
    assert mask
    if mask.names not in tables:
        tables[mask.names] = relabelling(mask.names, labels)
    if not isinstance(mask.source, str):
        return Relabelled(mask.source, tables[mask.names])
    with findings.collecting():
        header, stamp, _ = probe(mask.source)
        if header.mode not in LABEL_MAP_MODES:
            findings.notes["masks left unused, being neither palette nor 8-bit grey images"].append(item.entry.id)
            return None
        frame = label_frame(header.stored_size, item.header, f"The mask {mask.source}")
        return Relabelled(MaskFile(mask.source, frame.orientation, stamp), tables[mask.names])
    return None
