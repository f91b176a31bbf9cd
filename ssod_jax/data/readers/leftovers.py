"""The files that reading a dataset left unused. Most are only reported; those that would change the result stop it."""

import re
from collections.abc import Container, Sequence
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

TEXT_SUFFIXES = (
    *(*LIST_SUFFIXES, ".xml", ".json", ".jsonl", ".ndjson", ".odgt", ".manifest", ".yaml", ".yml", ".data", ".dat"),
    *(".ann", ".label", ".lbl", ".gt", ".idl", ".pts"),
)
BINARY_SUFFIXES = (
    *(".mat", ".tfrecord", ".tfrecords", ".record", ".parquet", ".xlsx", ".xls", ".pkl", ".pickle", ".npy", ".npz"),
    *(".vbb", ".geojson", ".shp", ".gpkg"),
)
PAPERWORK = re.compile(r"readme|licen[cs]e|requirements|copyright|citation", re.IGNORECASE)
LABEL_NAME = re.compile(r"annot|bbox|boxes|(?<![a-z])gt(?![a-z])|ground.?truth", re.IGNORECASE)
BOX_WORD = re.compile(rb"bbox|box\b|boxes|x_?min|polygon|points|region|coordinates|rectangle", re.IGNORECASE)
SPLIT_FILE = re.compile(r"(?<![a-z])(splits?|k?folds?|partitions?|imagesets|train.*test)(?![a-z])", re.IGNORECASE)
TRAINED = re.compile(r"train|trn|训练|訓練", re.IGNORECASE)
HELD_OUT = re.compile(r"test|tst|val|测试|測試|验证|驗證", re.IGNORECASE)
NUMBERS = re.compile(rb"(?<![\d.])(-?[\d.]+[\s,;]+){3}-?[\d.]")
FILES_READ = 1000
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
    mentioned, has_boxes = _contents(tree, path)
    return len(mentioned) >= (1 if has_boxes else min(10, max(len(tree.by_stem) / 2, 2)))


def _contents(tree: Tree, path: str) -> tuple[set[str], bool]:
    """The stems of the images that a file's start mentions, and whether it speaks of boxes."""
    head = read_head(path, HEAD_BYTES)
    words = set(re.findall(r"[^\s\"',;<>|]+", head.decode(errors="replace")))
    # A short number is more likely a count than an image's name.
    stems = {image_stem(word) for word in words if len(word) > 4 or not word.isdecimal()}
    return set(filter(tree.by_stem.__contains__, stems)), bool(BOX_WORD.search(head) or NUMBERS.search(head))


def refuse_unread_labels(tree: Tree, advice: str) -> None:
    """For a folder in which no reader found labels."""
    if files := [path for path in unused_labels(tree, ())[:FILES_READ] if looks_like_labels(tree, path)]:
        more = f", with {len(files) - 1:,} more," if len(files) > 1 else ""
        raise UserError(f"{files[0]}{more} looks like a label file, but its format is not one that is read. {advice}")


def refuse_unread_splits(tree: Tree, labels: Labels, rest: Sequence[Entry], findings: Findings, trains: bool) -> None:
    """Before the images in no split are split by hash, or join the training split, if there is one."""
    files = _possible_lists(tree, labels)
    named = (path for path in files if split_named(stem_of(path)) or SPLIT_FILE.search(tree.relative(path)))
    suspects = [*named, *(path for path in files[:FILES_READ] if _sorts_images(tree, path))]
    end = -1 if labels.task == "recognition" else None  # The last folder is then a class.
    folders = {folder_of(entry.image_name) for entry in rest}
    names = {part for folder in folders for part in parts_of(tree.relative(folder))[:end]}
    training = set(filter(TRAINED.search, names))
    if (training or trains) and (held := set(filter(HELD_OUT.search, names - training))):
        suspects += sorted(training | held)
    _refuse_splits(list(dict.fromkeys(suspects)), findings)


def refuse_lost_splits(tree: Tree, labels: Labels, found: Container[str], findings: Findings) -> None:
    """Before labelled images are left out: a file that was not read may have named them as another split."""
    named = {path: split_named(stem_of(path)) for path in _possible_lists(tree, labels)}
    _refuse_splits([path for path, split in named.items() if split in ("val", "test") and split not in found], findings)


def _possible_lists(tree: Tree, labels: Labels) -> list[str]:
    files = [] if tree.only else unused_labels(tree, labels.files)
    return [path for path in files if not (tree.has_image(path) or BY_PRODUCT.search(stem_of(path)))]


def _refuse_splits(suspects: Sequence[str], findings: Findings) -> None:
    if suspects:
        findings.problems.append(
            f"These look like splits, but cannot be read as such: {', '.join(suspects[:5])}. Give the splits as "
            "folders named train, val and test, or as lists train.txt, val.txt and test.txt with an image on each "
            "line. If they are not splits, rename or move them."
        )


def _sorts_images(tree: Tree, path: str) -> bool:
    """Whether a file of any name has both training and held-out images in it, or lies in a split's folder."""
    if suffix_of(path) in BINARY_SUFFIXES:
        return False
    words = set(re.findall(rb"(?<![\w./\\-])[A-Za-z]+(?![\w./\\-])", read_head(path, HEAD_BYTES)))
    splits = {split_named(word.decode()) for word in words} - {None}
    return (len(splits) > 1 or bool(tree.split_of(path))) and looks_like_labels(tree, path)


def report_unused(tree: Tree, labels: Labels, listing: Listing, findings: Findings, format_named: bool) -> None:
    entries = listing.entries()
    origins = {entry.origin for entry in chain(entries, labels.entries)}
    # A label file that gave nothing was either left out, or has been named for its fault.
    files = unused_labels(tree, labels.files if findings.problems else [p for p in labels.files if p in origins])
    if not tree.only:
        unused = sorted(set(files).difference(labels.files))
        odd = _like_the_tables(tree, labels, unused) + ([] if format_named else _missing_labels(tree, labels, unused))
        findings.problems += [
            f"{path} looks like a label file, but not like {tree.shown(labels.files[0])}, so it cannot be read. "
            "Convert it, or move it."
            for path in dict.fromkeys(odd)
        ]
    used = {entry.image_name for entry in entries} | {e.mask.source for e in entries if isinstance(e.mask, LabelMap)}
    images = [path for path in tree.all_images if path not in used and is_within(path, tree.root)]
    findings.unused += map(tree.shown, [*files, *images])
    if tree.unread_images:
        findings.notes["images of a kind that is not read, left out"] += map(name_of, tree.unread_images.values())


def _like_the_tables(tree: Tree, labels: Labels, unused: Sequence[str]) -> list[str]:
    """As `val.json` is, beside a `train.json` that was read."""
    tables = {without_split(path) for path in labels.files[:100] if tree.split_of_table(path)}
    return [path for path in unused if not tree.has_image(path) and without_split(path) in tables]


def _missing_labels(tree: Tree, labels: Labels, unused: Sequence[str]) -> list[str]:
    """The files that seem to label images for which the reader found nothing."""
    labelled = {stem_of(entry.image_name) for entry in labels.entries} if unused else set()
    if not unused or labelled.issuperset(tree.by_stem):
        return []
    beside = dict.fromkeys(filter(tree.has_image, unused))
    # Files of a kind that labelled images have too are something else, such as a camera's records.
    records = {suffix_of(path) for path in beside if image_stem(stem_of(path)) in labelled}
    odd = [path for path in beside if suffix_of(path) not in records]
    for path in [path for path in unused if path not in beside and not BY_PRODUCT.search(stem_of(path))][:FILES_READ]:
        mentioned, has_boxes = _contents(tree, path)
        if has_boxes and mentioned and labelled.isdisjoint(mentioned):
            odd.append(path)
    return odd
