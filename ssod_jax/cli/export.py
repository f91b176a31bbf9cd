"""`ssod export`."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from ssod_jax.cli.options import accept_settings, settings
from ssod_jax.evaluation.names import metric_name, percent

if TYPE_CHECKING:
    from ssod_jax.exporting.exporter import Exported


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a run folder or a ready-trained detector")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx", help="the file to write")
    parser.add_argument("--int8", action="store_true", help="quantise to 8 bits, and print what that costs")
    parser.add_argument("--nms", action="store_true", help="take images of any size, and give final boxes")
    parser.add_argument("--data", help="for --int8: the dataset to calibrate on (default: the run's)")
    accept_settings(parser)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def print_cost(exported: Exported) -> None:
    if exported.float_scores is None or exported.int8_scores is None:
        print("Without validation images of its classes, int8's cost is not measured, nor a threshold chosen for it.")
        return
    print(f"{f'On {exported.scored_images} validation images':<28}{'float32':>8}{'int8':>8}{'cost':>8}")
    for key, cost in exported.costs().items():
        before, after = exported.float_scores[key], exported.int8_scores[key]
        print(f"{metric_name(key):<28}{percent(before):>8}{percent(after):>8}{percent(cost):>8}")


def run(args: argparse.Namespace) -> None:
    from ssod_jax.exporting.exporter import export

    exported = export(args.model, args.out, int8=args.int8, nms=args.nms, data=args.data, **settings(args))
    if args.json:
        print(json.dumps(exported.record()))
        return
    print(f"Wrote {args.out} ({exported.bytes / 1e6:.1f} MB), with a threshold of {exported.threshold:.3f}.")
    print(
        f"On {exported.checked_images} images it differs from JAX by {'a mean of' if args.int8 else 'at most'} "
        f"{exported.difference.score:.1g} in score and {exported.difference.box:.1g} of a box's side."
    )
    if args.int8:
        print_cost(exported)
