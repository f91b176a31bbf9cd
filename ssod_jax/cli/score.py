"""`ssod score`."""

import argparse
import logging
from pathlib import Path

from ssod_jax.errors import UserError

log = logging.getLogger(__name__)

LOOKS_THRESHOLDED = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("detections", metavar="DETECTIONS.json", type=Path, help="from ssod, or COCO results")
    parser.add_argument("--data", required=True, help="a dataset's folder or label file, or tfds:NAME")
    parser.add_argument("--split", help="default: validation, or else test")
    parser.add_argument("--classes", nargs="+", default=(), metavar="CLASS", help="the classes to keep, or NEW=OLD+OLD")
    parser.add_argument("--threshold", type=float, help="also give precision, recall and F1 at this score")
    parser.add_argument(
        "--object-sizes", type=float, nargs=2, metavar=("MIN", "MAX"), help="ignore objects of other sizes, in pixels"
    )
    parser.add_argument(
        "--max-detections", type=int, default=100, help="COCO's limit for one class in one image (default: %(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from ssod_jax.data.sources import open_dataset
    from ssod_jax.evaluation.metrics.tables import GroundTruth
    from ssod_jax.evaluation.saved import read_detections
    from ssod_jax.evaluation.scores import METRICS_BY_TASK
    from ssod_jax.evaluation.split import dataset_split
    from ssod_jax.evaluation.summary import Summary

    limit = args.max_detections
    if limit <= 10:
        raise UserError("--max-detections must be over 10: COCO's figures already give the recall at 1 and at 10.")
    if args.threshold is not None and not np.isfinite(args.threshold):
        raise UserError(f"--threshold must be a number, not {args.threshold}.")
    split = dataset_split(open_dataset(args.data, classes=args.classes), args.split)
    split.require_labels()
    dataset, found = split.dataset, read_detections(args.detections, split)
    if len(found) and dataset.task == "detection":
        if (most := np.bincount(found.images * len(dataset.classes) + found.labels).max()) > limit:
            log.warning("An image has %d detections of one class. COCO's figures count only the best %d.", most, limit)
        if (least := found.scores.min()) > LOOKS_THRESHOLDED:
            log.warning("No score is below %.2f. If a threshold cut the weak detections, AP is understated.", least)
    truth = GroundTruth.of(split.examples, args.object_sizes)
    metrics = METRICS_BY_TASK[dataset.task](truth, found, dataset.classes, len(split.examples), limit, args.threshold)
    Summary.of_metrics(metrics, split.name, max_detections=limit, object_sizes=args.object_sizes).print(
        as_json=args.json
    )
