"""The files that reading a dataset left unused. Most are only reported; those that would change the result stop it."""

import re
from collections.abc import Sequence
from itertools import chain

from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Entry, LabelMap, Labels, Listing
from ssod_jax.data.readers.lists import BY_PRODUCT, LIST_SUFFIXES
from ssod_jax.data.readers.paths import (
    folder_of,
    image_stem,
    is_within,
    name_of,
    parts_of,
    split_named,
    stem_of,
    suffix_of,
    without_split,
)
from ssod_jax.data.readers.text import read_head
from ssod_jax.data.readers.tree import Tree
from ssod_jax.errors import UserError

TEXT_SUFFIXES = (*LIST_SUFFIXES, ".xml", ".json", ".jsonl", ".ndjson", ".odgt", ".manifest", ".yaml", ".yml", ".data")
BINARY_SUFFIXES = (".mat", ".tfrecord", ".record", ".parquet", ".xlsx", ".xls", ".pkl", ".npy", ".geojson", ".shp")
PAPERWORK = re.compile(r"readme|licen[cs]e|requirements|copyright|citation", re.IGNORECASE)
LABEL_NAME = re.compile(r"annot|bbox|boxes|(?<![a-z])gt(?![a-z])|ground.?truth", re.IGNORECASE)
BOX_WORD = re.compile(rb"bbox|box\b|boxes|x_?min|polygon|points|region|coordinates|rectangle", re.IGNORECASE)
SPLIT_FILE = re.compile(r"(?<![a-z])(splits?|k?folds?|partitions?|imagesets|train.*test)(?![a-z])", re.IGNORECASE)
HELD_OUT = re.compile(r"test|val", re.IGNORECASE)
HEAD_BYTES = 2**18


def unused_labels(tree: Tree, labels: Sequence[str]) -> list[str]:
    """The files that could be labels or lists, but that nothing has read."""
    used = tree.used.union(labels)
    files = (path for path in tree.files(*TEXT_SUFFIXES, *BINARY_SUFFIXES) if path not in used)
    return sorted(path for path in files if not PAPERWORK.match(name_of(path)))


def looks_like_labels(tree: Tree, path: str) -> bool:
    """By its name, or by what its start says about the images."""
    if tree.has_image(path) or LABEL_NAME.search(tree.relative(path)) or suffix_of(path) in BINARY_SUFFIXES:
        return True
    head = read_head(path, HEAD_BYTES)
    words = set(re.findall(r"[^\s\"',;<>|]+", head.decode(errors="replace")))
    # A short number is more likely a count than an image's name.
    mentioned = sum(image_stem(word) in tree.by_stem for word in words if len(word) > 4 or not word.isdecimal())
    rows = re.search(rb"(-?[\d.]+[\s,;]+){3}-?[\d.]+", head)
    return mentioned >= (1 if BOX_WORD.search(head) or rows else min(10, max(len(tree.by_stem) / 2, 2)))


def refuse_unread_labels(tree: Tree, advice: str) -> None:
    """For a folder in which no reader found labels."""
    if files := [path for path in unused_labels(tree, ())[:1000] if looks_like_labels(tree, path)]:
        more = f", with {len(files) - 1:,} more," if len(files) > 1 else ""
        raise UserError(f"{files[0]}{more} looks like a label file, but its format is not one that is read. {advice}")


def refuse_unread_splits(tree: Tree, labels: Labels, unsplit: Sequence[Entry], findings: Findings) -> None:
    """Before images in no split are trained on, or are split by hash."""
    files = [] if tree.only else unused_labels(tree, labels.files)
    suspects = [
        path
        for path in files
        if (split_named(stem_of(path)) or SPLIT_FILE.search(tree.relative(path)) or _sorts_images(tree, path))
        and not (tree.has_image(path) or BY_PRODUCT.search(stem_of(path)))
    ]
    folders = {part for entry in unsplit for part in parts_of(tree.relative(folder_of(entry.image_name)))}
    if labels.task == "detection" and (training := {name for name in folders if "train" in name.lower()}):
        held = {name for name in folders - training if HELD_OUT.search(name)}
        suspects += sorted(training | held) if held else ()
    if suspects:
        findings.problems.append(
            f"{', '.join(suspects[:5])}: these look like splits, but cannot be read as such. Give the splits as "
            "folders named train, val and test, or as lists train.txt, val.txt and test.txt with an image on each "
            "line. If they are not splits, rename or move them."
        )


def _sorts_images(tree: Tree, path: str) -> bool:
    """Whether a file of any name has both training and held-out images in it, or lies in a split's folder."""
    if tree.has_image(path) or suffix_of(path) in BINARY_SUFFIXES:
        return False
    head = read_head(path, HEAD_BYTES)
    words = map(bytes.decode, set(re.findall(rb"(?<![\w./\\-])[A-Za-z]+(?![\w./\\-])", head)))
    return (len(set(map(split_named, words)) - {None}) > 1 or bool(tree.split_of(path))) and looks_like_labels(
        tree, path
    )


def report_unused(tree: Tree, labels: Labels, listing: Listing, findings: Findings) -> None:
    entries = listing.entries()
    origins = {entry.origin for entry in chain(entries, labels.entries)}
    # A label file that gave nothing was either left out, or has been named for its fault.
    files = unused_labels(tree, labels.files if findings.problems else [p for p in labels.files if p in origins])
    if not tree.only:
        _refuse_odd_ones(tree, labels, sorted(set(files).difference(labels.files)), findings)
    used = {entry.image_name for entry in entries} | {e.mask.source for e in entries if isinstance(e.mask, LabelMap)}
    images = [path for path in tree.all_images if path not in used and is_within(path, tree.root)]
    findings.unused += map(tree.shown, [*files, *images])
    if tree.unread_images:
        findings.notes["images of a kind that is not read, left out"] += map(name_of, tree.unread_images.values())


def _refuse_odd_ones(tree: Tree, labels: Labels, unused: Sequence[str], findings: Findings) -> None:
    """Files that stand where a label file would, and that the reader did not take."""
    if not unused:
        return
    tables = {without_split(path) for path in labels.files[:100] if tree.split_of_table(path)}
    labelled = {stem_of(entry.image_name) for entry in labels.entries}
    named_after_images = [path for path in unused if tree.has_image(path)]
    # Files of one kind that labelled images have too are something else, such as a camera's records.
    records = {suffix_of(path) for path in named_after_images if image_stem(stem_of(path)) in labelled}
    records |= {suffix_of(path) for path in labels.files[:1]}
    odd = [path for path in named_after_images if suffix_of(path) not in records]
    odd += sorted(path for path in set(unused).difference(named_after_images) if without_split(path) in tables)
    example = tree.shown(labels.files[0])
    findings.problems += [
        f"{path} looks like a label file, but not like {example}, so it cannot be read." for path in odd
    ]
