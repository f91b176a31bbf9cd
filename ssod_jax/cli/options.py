"""Arguments that several commands share."""

import argparse
from typing import Any

MODEL_HELP = "a run folder, an exported file, or a ready-trained detector such as ssod_small_voc"


def accept_overrides(parser: argparse.ArgumentParser) -> None:
    """Adds `--data`, and lets `--config.KEY=VALUE` through. `overrides(args)` collects both."""
    parser.add_argument("--data", help="a dataset's folder or label file, or tfds:NAME")
    parser.epilog = "Set any config key with --config.KEY=VALUE, such as --config.train.minutes=5."
    parser.set_defaults(overrides={})


def overrides(args: argparse.Namespace) -> dict[str, str]:
    return args.overrides | ({"data.source": args.data} if args.data else {})


def accept_settings(parser: argparse.ArgumentParser, *, own_classes: bool = False) -> None:
    """Adds what may change after training. `settings(args)` collects it, as the arguments of `ssod_jax.load`."""
    parser.add_argument("--checkpoint", default="best", help="best (the default), last or a step")
    parser.add_argument("--threshold", type=float, help="the least score shown (default: chosen on validation)")
    if not own_classes:
        parser.add_argument("--classes", action="append", metavar="A,B", help="find only these of the model's classes")
    parser.epilog = "Set data.image_size or predict.* with --config.KEY=VALUE, as in --config.predict.nms_iou=0.7."
    parser.set_defaults(overrides={})


def settings(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("checkpoint", "threshold", "classes")} | {"config": args.overrides}
