"""Times the VOC and COCO figures on made-up detections, against pycocotools.

python benchmarks/scoring.py [--images 5000] [--classes 80] [--tenfold]
"""

import argparse
import contextlib
import io
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from figures import accept_record, record
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ssod_jax.boxes import area, centres, from_centres, sizes
from ssod_jax.evaluation.metrics.coco import coco_scores, to_xywh
from ssod_jax.evaluation.metrics.matching import match
from ssod_jax.evaluation.metrics.tables import DetectionTable, GroundTruth
from ssod_jax.evaluation.metrics.voc import curves, voc_metrics

OBJECTS, DETECTIONS = 7, 100
"""In each image. COCO's validation images have about seven objects."""


def made_up(images: int, classes: int) -> tuple[GroundTruth, DetectionTable]:
    """Detections scatter around the objects, a third have a random class, and the closer ones score higher."""
    random, count = np.random.default_rng(0), images * OBJECTS
    boxes = from_centres(random.uniform(100, 500, (count, 2)), np.exp(random.uniform(2.5, 5.5, (count, 2))))
    crowd = random.random(count) < 0.01
    truth = GroundTruth(
        np.arange(count) // OBJECTS, random.integers(classes, size=count), boxes, crowd, crowd, area(boxes)
    )
    count = images * DETECTIONS
    near = truth[np.arange(count) // DETECTIONS * OBJECTS + random.integers(OBJECTS, size=count)]
    error, size = random.random((count, 1)), sizes(near.boxes)
    shift, stretch = error * random.normal(0, 0.5, (2, count, 2))
    boxes = from_centres(centres(near.boxes) + size * shift, size * np.exp(stretch))
    labels = np.where(random.random(count) < 1 / 3, random.integers(classes, size=count), near.labels)
    found = DetectionTable(near.images, labels, boxes, (1 - error[:, 0]) ** 4 * random.random(count))
    return replace(truth, areas=0.6 * truth.areas), found


def voc(truth: GroundTruth, found: DetectionTable) -> dict[str, float]:
    return voc_metrics(curves(match(truth, found)))


def records(table: GroundTruth | DetectionTable, **columns: np.ndarray) -> list[dict]:
    columns |= {"image_id": table.images, "category_id": table.labels, "bbox": to_xywh(table.boxes)}
    return [dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)]


def pycocotools(dataset: dict, results: list[dict]) -> np.ndarray:
    with contextlib.redirect_stdout(io.StringIO()):
        objects = COCO()
        objects.dataset = dataset
        objects.createIndex()
        evaluation = COCOeval(objects, objects.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats


def seconds(work: Callable[[], object]) -> float:
    """The median of three."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--classes", type=int, default=80)
    parser.add_argument("--tenfold", action="store_true", help="compare with ten times the images instead")
    accept_record(parser)
    args = parser.parse_args()
    truth, found = made_up(args.images, args.classes)
    scorers = {"VOC07 and VOC12": voc, "COCO": coco_scores}
    ours = {name: seconds(partial(scorer, truth, found)) for name, scorer in scorers.items()}
    print("; ".join(f"{name}: {taken:.3f} s" for name, taken in ours.items()))
    if args.tenfold:
        larger = made_up(10 * args.images, args.classes)
        for name, scorer in scorers.items():
            taken = seconds(partial(scorer, *larger))
            row = {f"{args.images:,} images, s": round(ours[name], 2), "Ten times as many, s": round(taken, 2)}
            record(args.record, "scoring", {"Figures": name} | row)
        return
    dataset = {
        "info": {},
        "images": [{"id": image} for image in range(args.images)],
        "categories": [{"id": label} for label in range(args.classes)],
        "annotations": records(truth, id=np.arange(len(truth)) + 1, area=truth.areas, iscrowd=truth.crowd),
    }
    results = records(found, score=found.scores)
    started = time.perf_counter()
    theirs = pycocotools(dataset, results)
    reference = time.perf_counter() - started
    print(f"pycocotools: {reference:.1f} s;", "; ".join(f"{reference / t:.0f}× {name}" for name, t in ours.items()))
    figures = np.array(list(coco_scores(truth, found).metrics.values()), float)
    print(f"AP {theirs[0]:.4f}; largest difference in the twelve figures: {np.abs(figures - theirs).max():.1e}")


if __name__ == "__main__":
    main()
