"""Detections as a dataset that labelling tools and our readers open. It is all one split, `train`, so that joining it
to another dataset never scores a model against a model's labels."""

import json
import os
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self
from xml.etree import ElementTree

import numpy as np
import PIL.Image

from ssod_jax.boxes import centres, sizes
from ssod_jax.errors import UserError
from ssod_jax.inference.annotate import unique_stems
from ssod_jax.inference.detections import Detections
from ssod_jax.io.images import IMAGE_SUFFIXES, write_image
from ssod_jax.io.media import Media

MARK = "model-labelled"
NOT_IN_TOOLS = (".avif", ".heic", ".heif", ".hif", ".jfif")
"""Few labelling tools open these, so they are saved as JPEG, as a video's frames are."""


class Labelled(NamedTuple):
    image: Path
    found: Detections


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="\n")


def _json(content: Any, indent: int | None = None) -> str:
    return json.dumps(content, ensure_ascii=False, indent=indent)


def _yolo(root: Path, items: Sequence[Labelled], classes: Sequence[str], note: str) -> None:
    for image, found in items:
        boxes = found.boxes.astype(float) / np.tile(found.size, 2)
        rows = zip(found.labels, np.hstack([centres(boxes), sizes(boxes)]), strict=True)
        lines = (f"{label} {' '.join(f'{value:.6f}' for value in box)}\n" for label, box in rows)
        _write(root / "train/labels" / f"{image.stem}.txt", "".join(lines))
    # JSON's strings are YAML's too.
    names = "".join(f"  {label}: {_json(name)}\n" for label, name in enumerate(classes))
    _write(root / "data.yaml", f"# {note}\ntrain: train/images\nnames:\n{names}")


def _coco(root: Path, items: Sequence[Labelled], classes: Sequence[str], note: str) -> None:
    images: list[dict[str, Any]] = []
    objects: list[dict[str, Any]] = []
    for number, (image, found) in enumerate(items, 1):
        images.append({"id": number, "file_name": image.name, "width": found.size[0], "height": found.size[1]})
        boxes = np.hstack([found.boxes[:, :2], sizes(found.boxes)]).astype(float).round(3).tolist()
        for label, box in zip(found.labels.tolist(), boxes, strict=True):
            ids = {"id": len(objects) + 1, "image_id": number, "category_id": label + 1}
            objects.append(ids | {"bbox": box, "area": round(box[2] * box[3], 3), "iscrowd": 0, "segmentation": []})
    categories = [{"id": label, "name": name} for label, name in enumerate(classes, 1)]
    content = {"info": {"description": note}, "images": images, "annotations": objects, "categories": categories}
    _write(root / "annotations/instances_train.json", json.dumps(content))  # pycocotools reads the locale's encoding.


def _element(tag: str, content: Any) -> ElementTree.Element:
    """`content` is text, a number, or a list of pairs of a tag and its content."""
    element = ElementTree.Element(tag)
    if isinstance(content, list):
        element.extend(_element(*child) for child in content)
    else:
        element.text = str(content)
    return element


def _voc(root: Path, items: Sequence[Labelled], classes: Sequence[str], note: str) -> None:
    for image, found in items:
        size = [("width", found.size[0]), ("height", found.size[1]), ("depth", 3)]
        parts: list[Any] = [("folder", image.parent.name), ("filename", image.name), ("source", [("annotation", note)])]
        parts += [("size", size)]
        # Whole pixels, from 1, and with both ends included.
        near = np.minimum(found.boxes[:, :2].round() + 1, found.size)
        boxes = np.hstack([near, np.maximum(found.boxes[:, 2:].round(), near)]).astype(int).tolist()
        for name, box in zip(found.names, boxes, strict=True):
            edges = list(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
            parts += [("object", [("name", name), ("truncated", 0), ("difficult", 0), ("bndbox", edges)])]
        ElementTree.indent(tree := _element("annotation", parts))
        _write(root / "Annotations" / f"{image.stem}.xml", ElementTree.tostring(tree, "unicode") + "\n")
    _write(root / "ImageSets/Main/train.txt", "".join(f"{image.stem}\n" for image, _ in items))


def _labelme(root: Path, items: Sequence[Labelled], classes: Sequence[str], note: str) -> None:
    for image, found in items:
        corners = found.boxes.astype(float).round(3).reshape(-1, 2, 2).tolist()
        shapes = [
            {"label": name, "points": points, "group_id": None, "shape_type": "rectangle", "flags": {}}
            for name, points in zip(found.names, corners, strict=True)
        ]
        content: dict[str, Any] = {"version": "5.0.0", "flags": {MARK: True}, "shapes": shapes, "imagePath": image.name}
        content |= {"imageData": None, "imageHeight": found.size[1], "imageWidth": found.size[0]}
        _write(image.with_suffix(".json"), _json(content, indent=2))


FORMATS: dict[str, tuple[str, Callable[[Path, Sequence[Labelled], Sequence[str], str], None]]] = {
    "yolo": ("train/images", _yolo),
    "coco": ("images/train", _coco),
    "voc": ("JPEGImages", _voc),
    "labelme": ("train", _labelme),
}
"""Each format's folder of images, and what writes its labels."""


class Prelabels:
    """Takes results in order. The dataset grows in a hidden folder, and appears in `out` only once it is whole."""

    def __init__(self, out: Path, files: Sequence[Media], format: str, made_by: str) -> None:
        if out.exists() and any(not path.name.startswith(".") for path in out.iterdir()):
            raise UserError(f"{out} is not empty, and labels in it may have been corrected. Choose a new --out.")
        self.out, self.folders = out, [out]
        self._note, self._root = f"{MARK}: {_plain(made_by)}", out / f".{os.getpid()}.partial"
        self._images, self._write_labels = self._root / FORMATS[format][0], FORMATS[format][1]
        # In one folder, as tools expect. VOC's lists end a name at the first space.
        names = [_plain("_".join(media.within.with_suffix("").parts)) for media in files]
        names = [re.sub(r"[\s\\]" if format == "voc" else r"\\", "_", name).lstrip(".") or "_" for name in names]
        self._stems = dict(zip(files, unique_stems(list(map(Path, names))), strict=True))
        self._items: dict[str, Labelled] = {}

    def __enter__(self) -> Self:
        self._made = not self.out.exists()
        self._images.mkdir(parents=True)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if not failure and (items := list(self._items.values())):
                self._write_labels(self._root, items, items[0].found.classes, self._note)
                _write(self._root / "README.md", f"These images are {self._note}. No person has checked the labels.\n")
                for path in list(self._root.iterdir()):
                    path.rename(self.out / path.name)
        finally:
            shutil.rmtree(self._root, ignore_errors=True)
            if self._made:
                with suppress(OSError):  # It holds the dataset.
                    self.out.rmdir()

    def add(self, found: Detections) -> None:
        assert found.picture and found.picture.media
        media = found.picture.media
        stem = f"{self._stems[media]}" + (f"_{found.frame:06}" if media.is_video else "")
        while stem.casefold() in self._items:  # An image may be named like a video's frame.
            stem += "_"
        suffix = media.within.suffix.lower()
        if suffix in IMAGE_SUFFIXES and suffix not in NOT_IN_TOOLS:
            shutil.copyfile(media.name, image := self._images / (stem + media.within.suffix))
        else:
            write_image(image := self._images / f"{stem}.jpg", PIL.Image.fromarray(found.image))
        self._items[stem.casefold()] = Labelled(image, replace(found.distinct(), picture=None))


def _plain(name: str) -> str:
    """Without control characters or bytes that are not UTF-8, which label files cannot hold."""
    return "".join(letter if letter.isprintable() else "_" for letter in name)
