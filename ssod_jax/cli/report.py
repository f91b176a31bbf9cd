"""`ssod report`."""

import argparse
from pathlib import Path

from ssod_jax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", metavar="RUN|SWEEP", type=Path, nargs="+", help="one folder, or runs to compare")
    parser.add_argument(
        "--out", type=Path, metavar="FILE.html", help="default: report.html in the folder, or comparison.html"
    )
    parser.add_argument("--data", help="for runs: score them on this dataset (default: the first run's)")
    parser.add_argument("--split", help="for runs: score them on this split (default: validation)")
    parser.add_argument("--checkpoint", help="for runs: best (the default), last or a step")


def run(args: argparse.Namespace) -> None:
    from ssod_jax.reports.sweep import is_sweep, write_sweep_report

    if args.out and (args.out.suffix.lower() not in (".html", ".htm") or args.out.is_dir()):
        raise UserError(f"--out must name a file that ends in .html, not {args.out}.")
    first, *others = args.folders
    choices = args.data, args.split, args.checkpoint
    if sweep := next(filter(is_sweep, args.folders), None):
        if others or any(choices):
            raise UserError(f"{sweep} is a sweep. A comparison, --data, --split and --checkpoint are for runs.")
        print(write_sweep_report(first, args.out))
    elif others:
        from ssod_jax.reports.comparison import write_comparison

        print(write_comparison(args.folders, *choices, args.out))
    else:
        from ssod_jax.reports.run import write_run_report

        print(write_run_report(first, *choices, args.out))
