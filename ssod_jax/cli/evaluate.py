"""`ssod evaluate`."""

from __future__ import annotations

import argparse
import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import ssod_jax
from ssod_jax.errors import UserError
from ssod_jax.io.files import write_atomically

if TYPE_CHECKING:
    from ssod_jax.evaluation.split import Split
    from ssod_jax.inference.spec import ModelSpec

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a run folder or an exported file")
    parser.add_argument("--data", help="a dataset's folder or label file, or tfds:NAME (default: the run's)")
    parser.add_argument("--split", help="a split, or holdout for what the run held out (default: validation)")
    parser.add_argument("--checkpoint", default="best", help="best (the default), last or a step")
    parser.add_argument("--classes", nargs="+", metavar="CLASS", help="the dataset's classes to keep, or NEW=OLD+OLD")
    parser.add_argument("--no-masks", action="store_true", help="skip mIoU, which takes time")
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to save (default: in RUN/evaluations)")
    parser.add_argument("--coco", action="store_true", help="also save COCO results")
    parser.add_argument("--voc", action="store_true", help="also save the VOC server's files")
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def choose_split(args: argparse.Namespace, spec: ModelSpec) -> tuple[str, Split]:
    """The dataset's source, and the images to score."""
    from ssod_jax.data.sources import open_dataset
    from ssod_jax.evaluation.split import dataset_split, run_split

    if args.model.is_dir():
        from ssod_jax.runs.run import Run

        opened = Run.open(args.model)
        return args.data or opened.config.data.source, run_split(opened, args.data, args.split, args.classes)
    if not args.data:
        raise UserError("An exported file does not name its dataset. Give one with --data.")
    dataset = open_dataset(args.data, classes=args.classes or spec.selection, lenient=not args.classes)
    return args.data, dataset_split(dataset, args.split)


def choose_folder(args: argparse.Namespace, source: str, split: Split) -> Path | None:
    """None if the default folder cannot be used and no file was asked for: the scores are still worth having."""
    from ssod_jax.evaluation.folders import default_folder, prepare_folder

    folder = args.out or default_folder(args.model, args.data, split.name, args.checkpoint)
    try:
        prepare_folder(folder, args.model, source, split)
    except (UserError, OSError) as error:
        if args.out or args.coco or args.voc:
            raise
        log.warning("The detections will not be saved without --out: %s", error)
        return None
    return folder


def run(args: argparse.Namespace) -> None:
    from ssod_jax.evaluation.models import evaluate
    from ssod_jax.evaluation.summary import Summary
    from ssod_jax.evaluation.writers import write_coco, write_detections, write_voc

    predictor = ssod_jax.load(args.model, args.checkpoint)
    source, split = choose_split(args, predictor.spec)
    if not (args.coco or args.voc):
        split.require_labels("Add --voc or --coco to write its detections for an evaluation server.")
    folder = choose_folder(args, source, split)
    evaluation = evaluate(predictor, split, masks=not args.no_masks)
    if folder:
        write_detections(folder / "detections.json", evaluation.found, split)
        if args.coco:
            write_coco(folder / "coco_results.json", evaluation.found, split)
        if args.voc:
            write_voc(folder / "voc", evaluation.found, split)
        log.info("Saved the detections in %s", folder)
    if not split.labelled:
        log.warning("The split %r has no labels, so nothing was scored.", split.name)
        if args.json:
            print(json.dumps({"split": split.name, "images": len(split.examples)}))
        return
    summary = Summary.of_model(evaluation)
    if folder:
        write_atomically(folder / "scores.json", summary.json().encode())
    summary.print(as_json=args.json)
