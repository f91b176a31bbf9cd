"""Arguments that several commands share."""

import argparse


def accept_overrides(parser: argparse.ArgumentParser) -> None:
    """Adds `--data`, and lets `--config.KEY=VALUE` through. `overrides(args)` collects both."""
    parser.add_argument("--data", help="a dataset's folder or label file, or tfds:NAME")
    parser.epilog = "Set any config key with --config.KEY=VALUE, such as --config.train.minutes=5."
    parser.set_defaults(overrides={})


def overrides(args: argparse.Namespace) -> dict[str, str]:
    return args.overrides | ({"data.source": args.data} if args.data else {})
