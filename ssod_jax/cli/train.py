"""`ssod train`."""

import argparse
import logging
import time
from pathlib import Path

from ssod_jax.cli.options import accept_overrides, overrides

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", default="ssod_small", help="a preset or a Python file (default: %(default)s)")
    parser.add_argument("--workdir", type=Path, required=True, help="the run's folder")
    accept_overrides(parser)


def run(args: argparse.Namespace) -> None:
    started = time.monotonic()
    from ssod_jax.config.overrides import load_config, override

    config = override(load_config(args.config), overrides(args))
    from ssod_jax.training.train import train

    summary = train(config, args.workdir, started).summary
    log.info("Trained %d steps in %.1f minutes. The run is in %s.", summary["step"], summary["minutes"], args.workdir)
