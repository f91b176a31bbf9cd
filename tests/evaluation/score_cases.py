"""Small tables, files and predictors for the tests of scoring."""

import json

import numpy as np
import PIL.Image

from ssod_jax.boxes import area
from ssod_jax.evaluation.metrics.tables import DetectionTable, GroundTruth


def truth_of(*rows):
    """Each row is an image, a label, a box, and optionally "difficult" or "crowd"."""
    images, labels = (np.array([row[i] for row in rows], int) for i in (0, 1))
    boxes = np.array([row[2] for row in rows], float).reshape(-1, 4)
    ignored, crowd = np.array([len(row) > 3 for row in rows], bool), np.array(["crowd" in row for row in rows], bool)
    return GroundTruth(images, labels, boxes, ignored, crowd, area(boxes))


def found_of(*rows):
    """Each row is an image, a label, a box and a score."""
    images, labels = (np.array([row[i] for row in rows], int) for i in (0, 1))
    boxes = np.array([row[2] for row in rows], float).reshape(-1, 4)
    return DetectionTable(images, labels, boxes, np.array([row[3] for row in rows], float))


def square(place, side=10):
    """Squares at different places do not touch."""
    return [20 * place, 0, 20 * place + side, side]


def write_image(path, shade=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.new("RGB", (200, 100), (shade, 0, 0)).save(path)


def write_voc(root, splits):
    """`splits` maps a split to its images' names, and each of those to its objects: a class and a box."""
    for folder in ("Annotations", "ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    shades = iter(range(0, 256, 8))
    for split, images in splits.items():
        (root / f"ImageSets/Main/{split}.txt").write_text("\n".join(images))
        for name, objects in images.items():
            write_image(root / f"JPEGImages/{name}.jpg", next(shades))
            if objects is None:
                continue
            tags = "".join(
                f"<object><name>{label}</name><bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin>"
                f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
                for label, (x0, y0, x1, y1) in objects
            )
            (root / f"Annotations/{name}.xml").write_text(f"<annotation>{tags}</annotation>")
    return root


def write_json(path, content, encoding="utf-8"):
    path.write_text(json.dumps(content), encoding=encoding)
    return path
