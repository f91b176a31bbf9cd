"""PASCAL VOC: an XML file for each image, with optional split lists and class masks."""

import math
from collections.abc import Sequence
from xml.etree import ElementTree

from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import ONE_BASED_INCLUSIVE, Entry, Labels, Listing
from ssod_jax.data.readers.extra_masks import attach_label_maps
from ssod_jax.data.readers.lists import Lists, list_lines, written_image
from ssod_jax.data.readers.paths import TRAINING, folder_of, name_of, stem_of
from ssod_jax.data.readers.text import XML_ERRORS, class_name, contains, declared_size, number, read_head, read_xml
from ssod_jax.data.readers.tree import Tree
from ssod_jax.errors import UserError

CORNERS = ("xmin", "ymin", "xmax", "ymax")
TURNED = ("cx", "cy", "w", "h", "angle")


def find(tree: Tree) -> list[str]:
    files = tree.labels(".xml")
    # A folder is taken whole, so that a damaged file in it is named and not passed over.
    folders: dict[str, bool] = {}
    for path in files:
        if not folders.get(folder_of(path)):
            named = tree.has_image(path) and b"<annotations>" not in read_head(path)
            folders[folder_of(path)] = named or contains(path, b"<annotation", b"<object")
    return [path for path in files if folders[folder_of(path)]]


def without_unlisted(tree: Tree, files: Sequence[str], lists: Lists, findings: Findings) -> list[str]:
    """A file that VOC's own lists do not name is not opened, so that nothing in it can stop a run."""
    if not lists.customary or lists.places.keys().isdisjoint(TRAINING):
        return list(files)
    paths = [*(path for (path,) in lists.places.values()), *lists.others.values()]
    names = {written_image(tree, line) for path in paths for line in list_lines(path)}
    listed = {image for name in names if name for image in tree.candidates(name)}
    unlisted = {path for path in files if listed.isdisjoint(tree.candidates(stem_of(path)))}
    if unlisted:
        findings.notes["label files in no split list, left out"] += sorted(map(stem_of, unlisted))
    return [path for path in files if path not in unlisted]


def read(tree: Tree, files: Sequence[str], findings: Findings) -> Labels:
    entries = [entry for path in files if (entry := _entry(tree, path, findings))]
    masks = [path for path in tree.files(".png") if name_of(folder_of(path)) == "SegmentationClass"]
    attach_label_maps(entries, masks, Listing({"all": entries}), findings)
    return Labels(entries, split_source="the folders' names")


def _entry(tree: Tree, path: str, findings: Findings) -> Entry | None:
    with findings.collecting():
        root = _parse(path)
        names, boxes, difficult, rotations = [], [], [], []
        for position, item in enumerate(_objects(root, path), 1):
            with findings.collecting():
                if not (name := class_name(item.findtext("name") or "")):
                    raise UserError(f"{path}: object {position} has no <name>.")
                box, rotation = _box(item, f"{path}: object {position}", name)
                names.append(name)
                boxes.append(box)
                rotations.append(rotation)
                difficult.append((item.findtext("difficult") or "").strip().lower() in ("1", "1.0", "true"))
        size = root.find("size")
        declared = None if size is None else declared_size(size.findtext("width"), size.findtext("height"))
        image = tree.find_image(stem_of(path), path)
        entry = Entry(stem_of(image), image, path, names, boxes, declared, ONE_BASED_INCLUSIVE, difficult=difficult)
        entry.split, entry.rotations = tree.split_of(path), rotations if any(rotations) else None
        return entry
    return None


def _objects(root: ElementTree.Element, path: str) -> list[ElementTree.Element]:
    """At any depth, since some tools put `<objects>` around them."""
    objects = list(root.iter("object"))
    if not objects and any(element.tag.lower() in ("bndbox", "xmin", "object") for element in root.iter()):
        raise UserError(f"{path} has boxes, but not within <object>, so it is not a VOC label file.")
    return objects


def _box(item: ElementTree.Element, where: str, name: str) -> tuple[list[float], float]:
    """With its rotation in degrees, which CVAT writes as an attribute and roLabelImg in a `<robndbox>`."""
    box, turned = item.find("bndbox"), item.find("robndbox")
    if box is None and turned is None:
        raise UserError(f"{where} has no <bndbox>.")
    where = f"{where} ({name!r}):"
    if box is None:
        assert turned is not None
        x, y, width, height, angle = (number(turned.findtext(tag), f"{where} {tag}") for tag in TURNED)
        # These are continuous, and the near corner of the file's other boxes counts from 1.
        return [x - width / 2 + 1, y - height / 2 + 1, x + width / 2, y + height / 2], math.degrees(angle)
    rotation = item.findtext("rotation")
    for attribute in item.iter("attribute"):
        if (attribute.findtext("name") or "").strip() == "rotation":
            rotation = attribute.findtext("value")
    corners = [number(box.findtext(corner), f"{where} {corner}") for corner in CORNERS]
    return corners, number(rotation, f"{where} rotation") if rotation else 0


def _parse(path: str) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(read_xml(path))
    except XML_ERRORS as error:
        raise UserError(f"{path} is not valid XML: {error}.") from None
    if root.tag != "annotation":
        raise UserError(f"{path} is not a VOC label file: its root is <{root.tag}>, not <annotation>.")
    return root
