"""COCO JSON: one file for each split, with boxes, polygons, run-length masks and crowds."""

import codecs
import re
from collections import defaultdict
from collections.abc import Sequence

import msgspec
from hotcoco import mask as rle

from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Entry, Labels
from ssod_jax.data.masks import is_drawable, mark_empty_images, outlines_of, polygons
from ssod_jax.data.readers.paths import TRAINING, folder_of, image_stem, name_of, split_named
from ssod_jax.data.readers.text import MAX_TABLE_BYTES, class_name, contains, declared_size, read_bytes
from ssod_jax.data.readers.tree import Tree
from ssod_jax.errors import UserError

NOT_FINITE = re.compile(rb"(?<=[\[,:\s])-?(NaN|Infinity)(?=\s*[,\]}])")
OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_")


class CocoImage(msgspec.Struct, gc=False):
    id: int | str
    file_name: str = ""
    filename: str = ""
    split: str | int | None = None
    subset: str | int | None = None
    width: float | None = None
    height: float | None = None


class Attributes(msgspec.Struct, gc=False):
    rotation: float | None = None


class Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float | None, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    segmentation: msgspec.Raw = msgspec.Raw()
    """Most of the file. It is left unparsed until the mask is drawn."""
    id: int | str | None = None
    attributes: Attributes | list | str | None = None
    rotation: float | None = None


class Category(msgspec.Struct):
    id: int | str
    name: str | int
    supercategory: str | None = None

    @property
    def label(self) -> str:
        return class_name(str(self.name)) or str(self.id)


class CocoFile(msgspec.Struct):
    images: list[CocoImage]
    annotations: list[Annotation] | None = None
    categories: list[Category] = []
    annotation: list[Annotation] | None = None


def read_json[T](path: str, schema: type[T]) -> T:
    data = read_bytes(path, MAX_TABLE_BYTES).removeprefix(codecs.BOM_UTF8)
    decoder = msgspec.json.Decoder(schema, strict=False)
    try:
        try:
            return decoder.decode(data)
        except msgspec.DecodeError:
            # Python writes NaN, which JSON lacks. As null it reaches the check that names the object.
            return decoder.decode(NOT_FINITE.sub(b"null", data))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not a valid label file in UTF-8 JSON: {error}.") from None


def read_coco(path: str) -> CocoFile:
    """Some sets write `filename` and `annotation`."""
    content = read_json(path, CocoFile)
    content.annotations = content.annotation if content.annotations is None else content.annotations
    for image in content.images:
        if not (name := image.file_name or image.filename):
            raise UserError(f"{path}: the image {image.id!r} has no file_name.")
        image.file_name = name
    names: dict[str, str] = {}
    for category in content.categories:
        if (first := names.setdefault(_key(category.id), category.label)) != category.label:
            raise UserError(f"{path}: the category id {category.id!r} is both {first!r} and {category.label!r}.")
    return content


def _key(id: int | str) -> str:
    """7, "7" and "7.0" are one id."""
    return str(id).removesuffix(".0")


def find(tree: Tree) -> list[str]:
    files = [path for path in tree.labels(".json") if _is_coco(path, tree.has_image(path))]
    return [path for path in files if not name_of(path).startswith(OTHER_TASKS)] or files


def _is_coco(path: str, named_like_an_image: bool) -> bool:
    """The usual name is enough, so that a damaged file is reported and not passed over."""
    if name_of(path).startswith(("instances_", "_annotations.coco")):
        return True
    return not named_like_an_image and (
        contains(path, b'"images"', b'"file_name"') or contains(path, b'"images"', b'"filename"', b'"category_id"')
    )


def read(tree: Tree, files: Sequence[str], findings: Findings) -> Labels:
    splits = tree.splits_of_tables(files, findings)
    if any(splits.values()):
        splits = _without_rivals(splits)
    entries, categories, parents = [], {}, set()
    source = "the label files' names"
    for path, split in splits.items():
        with findings.collecting():
            content = read_coco(path)
            categories[path] = {category.label: category.id for category in content.categories}
            parents |= _parents(content.categories)
            for entry in entries_of(content, path, findings):
                source = "the images' entries in the label files" if entry.split else source
                entry.split = entry.split or split
                try:
                    entry.image = tree.find_image(entry.image_name, path)
                except UserError as error:
                    findings.problems.append(str(error))
                else:
                    entries.append(entry)
    unused = parents - {name for entry in entries for name in entry.names} if parents else set()
    training = next(filter(None, ([p for p in categories if splits[p] == name] for name in TRAINING)), list(categories))
    declared = dict.fromkeys(name for path in training for name in categories[path] if name not in unused)
    return Labels(entries, list(declared), split_source=source, category_ids=categories)


def _without_rivals(splits: dict[str, str | None]) -> dict[str, str | None]:
    """A folder may have one file for each split. COCO's lists of test images overlap, so only the first is kept."""
    first: dict[tuple[str, str | None], str] = {}
    for path, split in splits.items():
        rival = first.setdefault((folder_of(path), split if split_named(name_of(path)) else path), path)
        if rival != path and not name_of(rival).startswith("image_info_"):
            raise UserError(f"{rival} and {path} both label the split {split!r}. Name the files to use, joined by +.")
    return {path: splits[path] for path in first.values()}


def _parents(categories: Sequence[Category]) -> set[str]:
    """Categories that may only head the others, as some tools add."""
    heads = {category.supercategory for category in categories if category.supercategory != category.name}
    return {category.label for category in categories if category.id == 0 or category.name in heads}


def entries_of(content: CocoFile, path: str, findings: Findings) -> list[Entry]:
    """Their images are still the names as written."""
    names = {_key(category.id): category.label for category in content.categories}
    by_id: dict[int | str, list[Annotation]] = defaultdict(list)
    for item in content.annotations or ():
        by_id[item.image_id].append(item)
    by_image: dict[str, list[Annotation]] = defaultdict(list)
    for image_id, items in by_id.items():
        by_image[_key(image_id)] += items
    del by_id
    if turned := next((item for item in content.annotations or () if item.bbox and len(item.bbox) == 5), None):
        raise UserError(
            f"{path}: annotation {turned.id!r} has a bbox of five numbers. Tools disagree on what those mean: give "
            "[x, y, width, height], and any rotation about the centre as `rotation`, in degrees."
        )
    origin = None if content.annotations is None or (not by_image and split_named(name_of(path)) == "test") else path
    entries, seen = [], set()
    for image in content.images:
        if (key := _key(image.id)) in seen:
            findings.problems.append(f"{path}: the image id {image.id!r} is used twice.")
            continue
        seen.add(key)
        entry = Entry(image_stem(image.file_name), image.file_name, origin, coco_id=image.id)
        entry.size = declared_size(image.width, image.height)
        entry.split = split_named(str(image.split or image.subset or ""))
        _add_objects(entry, by_image.pop(key, []), names, findings)
        entries.append(entry)
    findings.problems += [f"{path}: annotations name the image id {key!r}, which is not listed." for key in by_image]
    mark_empty_images(entries)
    return entries


def _add_objects(entry: Entry, items: list[Annotation], categories: dict[str, str], findings: Findings) -> None:
    objects = []
    for item in items:
        name = categories.get(str(item.category_id)) or categories.get(_key(item.category_id))
        box = item.bbox or _extent(item.segmentation)
        if name is None or box is None or len(box) != 4:
            fault = f"the unlisted category {item.category_id!r}" if name is None else "no bbox of four numbers"
            findings.problems.append(f"{entry.origin}: annotation {item.id!r} of {entry.image_name} has {fault}.")
            continue
        x, y, width, height = box
        if not (x is None or y is None or width is None or height is None):
            box = x, y, x + width, y + height
        crowd, rotation = bool(item.iscrowd), item.rotation or getattr(item.attributes, "rotation", None)
        if rotation and (not item.bbox or bytes(item.segmentation).startswith(b"{")):
            rotation = 0  # CVAT draws a turned ellipse as a mask, and gives that mask's box.
        objects.append((name, box, crowd, item.area or None, None if crowd else name, item.segmentation, rotation or 0))
    if objects:
        entry.names, entry.boxes, entry.crowd, entry.areas, known, shapes, rotations = zip(*objects, strict=True)
        entry.mask, entry.rotations = outlines_of(known, shapes, entry.boxes), rotations if any(rotations) else None


def _extent(shape: msgspec.Raw) -> tuple[float, ...] | None:
    """An outline's bbox."""
    try:
        if not is_drawable(shape):
            return None
        if isinstance(parsed := msgspec.json.decode(shape), dict):
            runs = rle.frPyObjects(parsed, *parsed["size"]) if isinstance(parsed["counts"], list) else parsed
            return tuple(map(float, rle.toBbox(runs)))
        xs, ys = ([value for polygon in polygons(parsed) for value in polygon[axis::2]] for axis in (0, 1))
        return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)
    except ValueError, TypeError, KeyError:
        return None
