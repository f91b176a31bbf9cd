"""`ssod evaluate`."""

import argparse
from pathlib import Path

from ssod_jax.cli.options import MODEL_HELP, accept_settings, settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help=MODEL_HELP)
    parser.add_argument("--data", help="a dataset's folder or label file, or tfds:NAME (default: the run's)")
    parser.add_argument("--split", help="a split, or holdout for what the run held out (default: validation)")
    accept_settings(parser, own_classes=True)
    parser.add_argument("--classes", nargs="+", metavar="A,B", help="the dataset's classes to keep, or NEW=OLD+OLD")
    parser.add_argument("--no-masks", action="store_true", help="skip mIoU, which takes time")
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to save (default: in RUN/evaluations)")
    parser.add_argument("--coco", action="store_true", help="also save COCO results")
    parser.add_argument("--voc", action="store_true", help="also save the VOC server's files")
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def run(args: argparse.Namespace) -> None:
    from ssod_jax.evaluation.request import Request

    request = Request(args.model, args.data, args.split, masks=not args.no_masks, **settings(args))
    request.score(args.out, coco=args.coco, voc=args.voc).print(as_json=args.json)
