"""From a folder to a listing. Each format finds and reads its label files; `layout.py` then splits them all alike."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ssod_jax.data.findings import Findings, Origin
from ssod_jax.data.listing import Labels, Listing
from ssod_jax.data.masks import mark_empty_images
from ssod_jax.data.readers import coco, createml, cvat, idx, labelme, recognition, table, voc, yolo
from ssod_jax.data.readers.layout import Splitter
from ssod_jax.data.readers.leftovers import refuse_unread_labels, report_unused
from ssod_jax.data.readers.lists import Lists, find_lists
from ssod_jax.data.readers.paths import TRAINING, split_named, without_split
from ssod_jax.data.readers.settings import open_tree, settings_in
from ssod_jax.data.readers.tree import Tree
from ssod_jax.errors import UserError


class Format(NamedTuple):
    title: str
    find: Callable[[Tree], list[str]]
    """Its label files, if the tree has any."""
    read: Callable[[Tree, Sequence[str], Findings], Labels]


TIERS = (
    {
        "voc": Format("VOC XML", voc.find, voc.read),
        "coco": Format("COCO JSON", coco.find, coco.read),
        "yolo": Format("YOLO text", yolo.find, yolo.read),
        "labelme": Format("LabelMe JSON", labelme.find, labelme.read),
    },
    {
        "cvat": Format("CVAT XML", cvat.find, cvat.read),
        "createml": Format("CreateML JSON", createml.find, createml.read),
    },
    {
        "gtsrb": Format("GTSRB's tables", recognition.find_gtsrb, recognition.read_gtsrb),
        "idx": Format("IDX files", idx.find, idx.read),
    },
    {"csv": Format("a table of boxes", table.find, table.read)},
    {"folders": Format("a folder for each class", recognition.find_folders, recognition.read_folders)},
)
"""The first tier that finds labels is used, since tables and folders of crops often lie around as by-products."""
FORMATS = {name: reader for tier in TIERS for name, reader in tier.items()}
KNOWN = (
    "Known formats are VOC XML, COCO JSON, YOLO text, LabelMe JSON, CVAT XML, CreateML JSON, Open Images CSV, a CSV "
    "with the columns filename, class, xmin, ymin, xmax and ymax, IDX files, and a folder for each class."
)


def read_path(path: Path, format: str, findings: Findings, joined: bool = False) -> Listing:
    """`format` is empty unless the user has named one. `joined` says that other sources are read with this one."""
    if not path.exists():
        raise UserError(f"There is no dataset at {path}.")
    if path.name == "Annotations" and (path.parent / "ImageSets").is_dir():
        path, format = path.parent, format or "voc"
    tree, described = open_tree(path)
    # A training folder alone is a dataset like any other, and gives some of its images to validation.
    whole = split if (split := _own_split(path)) not in TRAINING or joined else None
    if whole and not tree.settings_file:
        tree.settings_file, tree.settings = settings_in(path.parent)
    if tree.only == tree.settings_file and (format not in ("", "yolo") or not yolo.find(tree)):
        tree.only = None  # Settings may name the splits of any format.
    name, files = _recognise(tree, path, format, described)
    if name == "folders":
        tree = tree.among(tree.all_images)
    lists = _lists(tree, name, files, described)
    wanted = voc.without_unlisted(tree, files, lists, findings) if name == "voc" else files
    labels = FORMATS[name].read(tree, wanted, findings)
    labels.files = files
    if not (labels.entries or labels.backgrounds):
        findings.raise_problems()
    splitter = Splitter(tree, labels, findings)
    listing = splitter.listing(lists, whole)
    if name == "folders" and not format:
        refuse_unread_labels(tree, f"{KNOWN} If the folders' names are the classes, use folders:{path}")
    if labels.backgrounds:
        mark_empty_images(listing.entries())
    report_unused(tree, labels, listing, findings, format_named=bool(format))
    findings.origins.append(Origin(str(path), name, FORMATS[name].title, " and ".join(dict.fromkeys(splitter.sources))))
    return listing


def _own_split(path: Path) -> str | None:
    """The split that a whole folder is, as `pets/test` is if `pets/train` lies beside it."""
    if not (path.is_dir() and (split := split_named(path.name))):
        return None
    alike = (other.name for other in path.parent.iterdir() if without_split(other.name) == without_split(path.name))
    return split if any(split_named(name) != split for name in alike) else None


def _recognise(tree: Tree, path: Path, format: str, described: Lists) -> tuple[str, list[str]]:
    for tier in ({format: FORMATS[format]},) if format else TIERS:
        found = {name: files for name, reader in tier.items() if (files := reader.find(tree))}
        if len(found) > 1:
            choices = " or ".join(f"{name}:{path}" for name in found)
            raise UserError(f"{path} holds labels in several formats. Choose one with {choices}.")
        if found:
            return found.popitem()
    if described.problems:
        raise UserError("\n".join(described.problems))
    if path.suffix.lower() == ".json":
        coco.read_coco(str(path))  # Its error says what the file lacks.
    if not (format or tree.only):
        refuse_unread_labels(tree, KNOWN)
    raise UserError(f"Found no {format + ' ' if format else ''}labels in {path}. {KNOWN}")


def _lists(tree: Tree, format: str, files: Sequence[str], described: Lists) -> Lists:
    """Settings come before lists, except for VOC's own. One label file that names its split needs neither."""
    if tree.only in files and (format == "voc" or tree.split_of_table(tree.only or "")):
        return Lists()
    described.customary = format == "yolo"
    if format != "yolo" and list(described.places) == ["train"] and yolo.find(tree):
        # An export in another format lies here too. Such exports call all their images `train`.
        tree.foreign = {tree.settings_file, *described.places["train"]}
        tree.used -= tree.foreign
        files, described = [*files, *described.places["train"]], Lists()
    if described.complete and format != "voc":
        return described
    found = find_lists(tree, files, format)
    if not described or (format == "voc" and found.customary):
        found.absent += described.absent
        return found
    if not described.complete and (more := {s: p for s, p in found.places.items() if s not in described.places}):
        described.places |= more
        described.source += f" and {found.source}"
    return described
