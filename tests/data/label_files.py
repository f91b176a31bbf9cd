"""Writes small datasets as labelling tools do."""

import gzip
import json
import zlib

import numpy as np
import PIL.Image
import pytest

from ssod_jax.data.sources import examine, open_dataset
from ssod_jax.errors import UserError

WIDTH, HEIGHT = 80, 60


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def image(path, size=(WIDTH, HEIGHT), **options):
    """Noise that depends on the path, so that no two are duplicates."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(zlib.crc32(bytes(path))).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    PIL.Image.fromarray(pixels).save(path, **options)
    return path


def label_map(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    mask = PIL.Image.fromarray(values.astype(np.uint8))
    mask.putpalette(np.random.default_rng(0).integers(256, size=768).tolist())
    mask.save(path)


def idx(path, array):
    content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(np.uint8).tobytes()
    return write(path, gzip.compress(content) if path.suffix == ".gz" else content)


def voc_object(name, box, extra=""):
    corners = "".join(f"<{tag}>{v}</{tag}>" for tag, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    return f"<object>{extra}<name>{name}</name><bndbox>{corners}</bndbox></object>"


def voc_xml(path, *objects, size=(WIDTH, HEIGHT)):
    declared = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    return write(path, f"<annotation>{declared}{''.join(objects)}</annotation>")


def voc_folder(root, splits, name="cat"):
    """VOC's own layout, with one object in each image."""
    for split, stems in splits.items():
        write(root / "ImageSets/Main" / f"{split}.txt", "\n".join(stems))
        for stem in stems:
            image(root / "JPEGImages" / f"{stem}.jpg")
            voc_xml(root / "Annotations" / f"{stem}.xml", voc_object(name, (11, 6, 50, 40)))
    return root


def coco_json(path, images, annotations, categories):
    """`images` and `categories` map ids to names. An annotation is (image id, category id, bbox[, more keys])."""
    content = {
        "images": [{"id": key, "file_name": name} for key, name in images.items()],
        "annotations": [
            {"id": number, "image_id": image_id, "category_id": category, "bbox": box, **dict(*more)}
            for number, (image_id, category, box, *more) in enumerate(annotations)
        ],
        "categories": [{"id": key, "name": name} for key, name in categories.items()],
    }
    return write(path, json.dumps(content))


def objects(dataset, split="all"):
    """{id: [(class, x0, y0, x1, y1), ...]}"""
    return {
        example.id: [
            (dataset.classes[label], *(round(value, 2) for value in box))
            for label, box in zip(example.labels, example.boxes.tolist(), strict=True)
        ]
        for example in dataset.split(split)
    }


def ids(examples):
    return sorted(example.id for example in examples)


def load(path, **options):
    return open_dataset(str(path), **options)


def load_quietly(path):
    """A valid dialect loads without comment."""
    dataset, findings = examine(str(path))
    assert (findings.problems, findings.summary()) == ([], [])
    return dataset


def refusal(path, **options):
    with pytest.raises(UserError) as error:
        load(path, **options)
    return str(error.value)


CAT = ("cat", 10, 6, 50, 42)
YOLO_CAT = "0 0.375 0.4 0.5 0.6"


def labelled(root, format, *names, table=None):
    """Images with `CAT` in each. A label file for them all is written to `table`; others lie beside their image."""
    for name in names:
        path = image(root / name)
        if format == "voc":
            voc_xml(path.with_suffix(".xml"), voc_object("cat", (11, 7, 50, 42)))
        elif format == "yolo":
            write(root / f"/{name}".replace("/images/", "/labels/")[1:].replace(path.suffix, ".txt"), YOLO_CAT)
            write(root / "classes.txt", "cat")
        elif format == "labelme":
            shape = {"label": "cat", "shape_type": "rectangle", "points": [[10, 6], [50, 42]]}
            write(path.with_suffix(".json"), json.dumps({"shapes": [shape], "imagePath": path.name}))
    if format == "coco":
        boxes = [(number, 1, [10, 6, 40, 36]) for number in range(len(names))]
        coco_json(root / f"{table or 'boxes'}.json", dict(enumerate(names)), boxes, {1: "cat"})
    elif format == "csv":
        rows = "".join(f"{name},cat,10,6,50,42\n" for name in names)
        write(root / f"{table or 'boxes'}.csv", f"filename,class,xmin,ymin,xmax,ymax\n{rows}")
    elif format == "cvat":
        box = '<box label="cat" xtl="10" ytl="6" xbr="50" ybr="42"/>'
        cvat_xml(root / f"{table or 'annotations'}.xml", *(f'<image name="{name}">{box}</image>' for name in names))
    elif format == "createml":
        box = {"label": "cat", "coordinates": {"x": 30, "y": 24, "width": 40, "height": 36}}
        write(root / f"{table or 'boxes'}.json", json.dumps([{"image": name, "annotations": [box]} for name in names]))
    return root


def cvat_xml(path, *elements):
    return write(path, f"<?xml version='1.0'?>\n<annotations><version>1.1</version>{''.join(elements)}</annotations>")


def splits(dataset):
    """{split: "id id ..."}"""
    return {name: " ".join(ids(examples)) for name, examples in dataset.splits.items()}
