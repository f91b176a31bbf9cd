"""`ssod report`."""

import argparse
from pathlib import Path

from ssod_jax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN|SWEEP", type=Path, help="report.html is written in this folder")
    parser.add_argument("--data", help="for a run: score it on this dataset (default: the run's)")
    parser.add_argument("--split", help="for a run: score it on this split (default: validation)")
    parser.add_argument("--checkpoint", help="for a run: best (the default), last or a step")


def run(args: argparse.Namespace) -> None:
    from ssod_jax.reports.sweep import is_sweep, write_sweep_report

    if not is_sweep(args.folder):
        from ssod_jax.reports.run import write_run_report

        print(write_run_report(args.folder, args.data, args.split, args.checkpoint))
    elif args.data or args.split or args.checkpoint:
        raise UserError(f"{args.folder} is a sweep. --data, --split and --checkpoint apply to one run.")
    else:
        print(write_sweep_report(args.folder))
