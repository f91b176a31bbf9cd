"""Reproduces the worked examples of Padilla et al. (2021), "A Comparative Analysis of Object Detection Metrics".

python benchmarks/published_scores.py FOLDER

FOLDER holds seven_images/{gts,dets}, cats/{gts_vocpascal_format,dets_classname_abs_xyx2y2} and coco_100/{gts,dets}.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import PIL.Image
from defusedxml import ElementTree

from ssod_jax.boxes import area
from ssod_jax.data.sources import open_dataset
from ssod_jax.evaluation.metrics.coco import coco_scores
from ssod_jax.evaluation.metrics.matching import match
from ssod_jax.evaluation.metrics.tables import DetectionTable, GroundTruth
from ssod_jax.evaluation.metrics.voc import curves, voc_metrics
from ssod_jax.evaluation.saved import read_detections
from ssod_jax.evaluation.split import dataset_split

COCO_100 = ".503647 .696973 .571667 .593252 .557991 .489363 .386813 .593680 .595353 .654764 .603130 .553744"


def numbers(folder: Path, stems: list[str]) -> np.ndarray:
    """A row for each line: its file's place among `stems`, and the numbers after the class name."""
    files = [(place, path) for place, stem in enumerate(stems) for path in folder.glob(f"{stem}.txt")]
    return np.array(
        [[i, *line.split()[1:]] for i, path in files for line in path.read_text().splitlines() if line], float
    )


def voc(objects: np.ndarray, detections: np.ndarray, iou: float) -> list[float]:
    """All-point and 11-point AP. The rows hold an image, for detections a score, and inclusive corners."""
    objects[:, -2:] += 1
    detections[:, -2:] += 1
    no, boxes = np.zeros(len(objects), bool), objects[:, 1:]
    truth = GroundTruth(objects[:, 0].astype(int), no.astype(int), boxes, no, no, area(boxes))
    found = DetectionTable(
        detections[:, 0].astype(int), np.zeros(len(detections), int), detections[:, 2:], detections[:, 1]
    )
    figures = voc_metrics(curves(match(truth, found, iou)))
    return [figures["voc12_map"], figures["voc07_map"]]


def seven_images(folder: Path) -> list[float]:
    stems = sorted(path.stem for path in (folder / "gts").iterdir())
    objects, detections = numbers(folder / "gts", stems), numbers(folder / "dets", stems)
    for rows in (objects, detections):
        rows[:, -2:] += rows[:, -4:-2]
    return voc(objects, detections, 0.3)


def cats(folder: Path, iou: float) -> list[float]:
    files = sorted((folder / "gts_vocpascal_format").iterdir())
    objects = [
        [place, *(box.findtext(edge) for edge in ("xmin", "ymin", "xmax", "ymax"))]
        for place, path in enumerate(files)
        for box in ElementTree.parse(path).findall("object/bndbox")
    ]
    detections = numbers(folder / "dets_classname_abs_xyx2y2", [path.stem for path in files])
    return voc(np.array(objects, float), detections, iou)


def coco_100(folder: Path) -> list[float | None]:
    """Through the dataset and results readers, with blank stand-ins for the images."""
    labels = (folder / "gts/sampled_gts_bbox_area.json").read_bytes()
    with tempfile.TemporaryDirectory() as root:
        Path(root, "val.json").write_bytes(labels)
        for image in json.loads(labels)["images"]:
            PIL.Image.new("L", (image["width"], image["height"])).save(Path(root, image["file_name"]))
        split = dataset_split(open_dataset(f"{root}/val.json"), "all")
    found = read_detections(folder / "dets/sampled_bbox_results.json", split)
    return list(coco_scores(GroundTruth.of(split.examples), found).metrics.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    cases = {
        "seven images, IoU 0.3": (seven_images(folder / "seven_images"), ".2456866804 .2683982683"),
        "cats, IoU 0.5": (cats(folder / "cats", 0.5), ".8958 .8864"),
        "cats, IoU 0.75": (cats(folder / "cats", 0.75), ".5097 .4924"),
        "100 COCO images": (coco_100(folder / "coco_100"), COCO_100),
    }
    failed = False
    for name, (values, published) in cases.items():
        digits = len(published.split()[0]) - 1
        ours = " ".join(f"{value:.{digits}f}".lstrip("0") for value in values)
        agree = np.allclose(np.array(values, float), np.array(published.split(), float), rtol=0, atol=10**-digits)
        print(f"{name}: {ours}: {'as published' if agree else f'published as {published}'}")
        failed |= not agree
    return failed


if __name__ == "__main__":
    raise SystemExit(main())
