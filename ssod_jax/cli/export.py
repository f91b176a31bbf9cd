"""`ssod export`."""

from __future__ import annotations

import argparse
import dataclasses
import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from ssod_jax.errors import UserError

if TYPE_CHECKING:
    from ssod_jax.exporting.exporter import Exported

log = logging.getLogger(__name__)

SLIGHT_LOSS = 0.01


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", type=Path, help="a run folder")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx", help="the file to write")
    parser.add_argument("--int8", action="store_true", help="quantise to 8 bits, and print what that costs")
    parser.add_argument("--checkpoint", default="best", help="best (the default), last or a step")
    parser.add_argument("--data", help="the run's dataset, if it has moved")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def print_cost(exported: Exported) -> None:
    from ssod_jax.evaluation.names import percent

    if exported.float_scores is None or exported.int8_scores is None:
        print("The mAP that int8 costs is not measured: the run has no validation split.")
        return
    print(f"{f'On {exported.scored_images} validation images':<28}{'float32':>8}{'int8':>8}{'cost':>8}")
    for key, before in exported.float_scores.items():
        after = exported.int8_scores[key]
        cost = after - before if key == "false_share" else before - after
        print(f"{metric_name(key):<28}{percent(before):>8}{percent(after):>8}{percent(cost):>8}")


def run(args: argparse.Namespace) -> None:
    if args.out.suffix.lower() != ".onnx" or args.out.is_dir():
        raise UserError(f"--out must name a file that ends in .onnx, not {args.out}.")
    from ssod_jax.exporting.exporter import export
    from ssod_jax.runs.run import Run

    opened = Run.open(args.folder)
    exported = export(opened, args.out, int8=args.int8, checkpoint=args.checkpoint, data=args.data)
    difference, size = exported.difference, args.out.stat().st_size
    if args.json:
        extras = {"path": str(args.out), "bytes": size, "difference": difference._asdict()}
        print(json.dumps(dataclasses.asdict(exported) | extras))
    else:
        print(f"Wrote {args.out} ({size / 1e6:.1f} MB).")
        print(
            f"On {exported.checked_images} images it differs from JAX by {'a mean of' if args.int8 else 'at most'} "
            f"{difference.score:.1g} in score and {difference.box:.1g} of a box's side."
        )
        if args.int8:
            print_cost(exported)
    metric = opened.spec.metric
    if exported.float_scores and exported.int8_scores:
        loss = exported.float_scores[metric] - exported.int8_scores[metric]
        if loss > SLIGHT_LOSS:
            log.warning("int8 costs this model %.1f points of %s. Without --int8 it loses nothing.", 100 * loss, metric)
