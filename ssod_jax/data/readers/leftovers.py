"""The files that reading a dataset left unused. Most are only reported; those that would change the result stop it."""

import re
from collections.abc import Container, Sequence
from itertools import chain, combinations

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
from ssod_jax.data.readers.tree import UNREAD_SUFFIXES, Tree
from ssod_jax.errors import UserError
from ssod_jax.io.images import IMAGE_SUFFIXES

TEXT_SUFFIXES = (
    *(*LIST_SUFFIXES, ".xml", ".json", ".jsonl", ".ndjson", ".odgt", ".manifest", ".yaml", ".yml", ".data", ".dat"),
    *(".ann", ".label", ".lbl", ".gt", ".idl", ".pts"),
)
BINARY_SUFFIXES = (
    *(".mat", ".tfrecord", ".tfrecords", ".record", ".parquet", ".xlsx", ".xls", ".pkl", ".pickle", ".npy", ".npz"),
    *(".vbb", ".geojson", ".shp", ".gpkg"),
)
NEVER_LABELS = re.compile(
    r"\.(pyc?|ipynb|sh|bat|m|exe|md|rst|html|pdf|docx?|log|out|cache\d*|bak|.*~|names|xmp|aae|thm|mov|mp4|avi|mkv|wav)"
)
"""The suffixes of code, prose, caches and what cameras put beside a photograph."""
PAPERWORK = re.compile(r"readme|licen[cs]e|requirements|copyright|citation", re.IGNORECASE)
LABEL_NAME = re.compile(r"annot|bbox|boxes|(?<![a-z])gt(?![a-z])|ground.?truth", re.IGNORECASE)
BOX_WORD = re.compile(rb"bbox|box\b|boxes|x_?min|polygon|points|region|coordinates|rectangle", re.IGNORECASE)
SPLIT_FILE = re.compile(r"(?<![a-z])(splits?|k?folds?|partitions?|imagesets|train.*test)(?![a-z])", re.IGNORECASE)
TRAINED = re.compile(r"train|trn|entrena|trein|обуч|训练|訓練|学習|학습|훈련", re.IGNORECASE)
HELD_OUT = re.compile(
    r"(?<!la)test|tst|(?<!in)val|unseen|prueba|pr(ü|ue)f|тест|测试|測試|验证|驗證|テスト|테스트|검증", re.IGNORECASE
)
NUMBERS = re.compile(rb"(?<![\d.])(-?[\d.]+[\s,;]+){3}-?[\d.]")
FILES_READ = 1000
HEAD_BYTES = 2**18


def unused_labels(tree: Tree, labels: Sequence[str]) -> list[str]:
    """The files that could be labels or lists, but that nothing has read."""
    used = tree.used.union(labels)
    files = [path for path in tree.files(*TEXT_SUFFIXES, *BINARY_SUFFIXES) if path not in used]
    for suffix in tree.by_suffix.keys() - {*TEXT_SUFFIXES, *BINARY_SUFFIXES, *IMAGE_SUFFIXES, *UNREAD_SUFFIXES}:
        odd = [] if NEVER_LABELS.fullmatch(suffix) else [path for path in tree.files(suffix) if path not in used]
        files += (path for number, path in enumerate(odd) if _is_about_images(tree, path, number < FILES_READ))
    return sorted(path for path in files if not PAPERWORK.match(name_of(path)))


def _is_about_images(tree: Tree, path: str, read: bool) -> bool:
    """For a file whose suffix says nothing."""
    if _is_named_as_labels(tree, path):
        return True
    return read and b"\0" not in read_head(path) and bool(_contents(tree, path)[0] or _sorts_images(tree, path))


def _is_named_as_labels(tree: Tree, path: str) -> bool:
    """`labels.txt` may only name the classes, but `labels.h5` would not."""
    plain = name_of(path).lower().startswith("labels.") and suffix_of(path) not in TEXT_SUFFIXES
    return plain or tree.has_image(path) or bool(LABEL_NAME.search(tree.relative(path)))


def looks_like_labels(tree: Tree, path: str) -> bool:
    """By its name, or by what its start says about the images."""
    if _is_named_as_labels(tree, path) or suffix_of(path) in BINARY_SUFFIXES:
        return True
    mentioned, has_boxes = _contents(tree, path)
    if has_boxes and re.sub(r"[\W_][^\W_]*$", "", stem_of(path)) in tree.by_stem:  # As `a_label.txt` is of `a.jpg`.
        return True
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
    suspects += [] if labels.task == "recognition" else _parting_lists(tree, files[:FILES_READ], trains)
    end = -1 if labels.task == "recognition" else None  # The last folder is then a class.
    places = {folder_of(entry.image_name) for entry in rest}
    if labels.task != "recognition":
        origins = {entry.origin for entry in rest if entry.origin}
        places |= {folder_of(path) if tree.has_image(path) else path for path in origins}
    names = {part for place in places for part in parts_of(tree.relative(place))[:end]}
    training = set(filter(TRAINED.search, names))
    if (training or trains) and (held := set(filter(HELD_OUT.search, names - training))):
        suspects += sorted(training | held)
    _refuse_splits(list(dict.fromkeys(suspects)), findings)


def _parting_lists(tree: Tree, files: Sequence[str], trains: bool) -> list[str]:
    """Lists of any name: one that sounds held out, or two that share out most of the images between them."""
    lists = {path: stems for path in files if (stems := _contents(tree, path)[0])}
    held = [path for path in lists if HELD_OUT.search(name_of(path))]
    longest = [] if trains else sorted(lists, key=lambda path: -len(lists[path]))[:10]
    pairs = (pair for pair in combinations(longest, 2) if lists[pair[0]].isdisjoint(lists[pair[1]]))
    return held or list(next((pair for pair in pairs if 2 * sum(len(lists[p]) for p in pair) > len(tree.by_stem)), ()))


def refuse_lost_splits(tree: Tree, labels: Labels, found: Container[str], findings: Findings) -> None:
    """Before labelled images are left out: a file that was not read may have named them as another split."""
    named = {path: split_named(stem_of(path)) for path in _possible_lists(tree, labels)}
    _refuse_splits([path for path, split in named.items() if split in ("val", "test") and split not in found], findings)


def _possible_lists(tree: Tree, labels: Labels) -> list[str]:
    files = [] if tree.only else unused_labels(tree, [*labels.files, *tree.foreign])
    return [path for path in files if not (tree.has_image(path) or BY_PRODUCT.search(stem_of(path)))]


def _refuse_splits(suspects: Sequence[str], findings: Findings) -> None:
    if suspects:
        findings.problems.append(
            f"These look like splits, but cannot be read as such: {', '.join(suspects[:5])}. Give the splits as "
            "folders named train, val and test, or as lists train.txt, val.txt and test.txt with an image on each "
            "line. If they are not splits, rename them or move them away."
        )


def _sorts_images(tree: Tree, path: str) -> bool:
    """Whether a file of any name gives images or their folders to several splits, or lies in a split's folder."""
    if suffix_of(path) in BINARY_SUFFIXES:
        return False
    head = read_head(path, HEAD_BYTES).decode(errors="replace")
    splits = set(map(split_named, set(re.findall(r"(?<![\w./\\-])[A-Za-z]+(?![\w./\\-])", head)))) - {None}
    if len(splits) > 1:
        folders = {part for folder in set(map(folder_of, tree.images)) for part in parts_of(tree.relative(folder))}
        given = re.findall(r"(?i)(?:train|val|test)\w*[\"']?\s*[:=]\s*\[?[\"']?([\w./-]+)", head)
        if len({value for value in given if not folders.isdisjoint(filter(None, value.split("/")))}) > 1:
            return True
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
