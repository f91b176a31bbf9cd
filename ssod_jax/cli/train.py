"""`ssod train`."""

import argparse
import logging
import time
from pathlib import Path
from threading import Event

from ssod_jax.cli.options import accept_overrides, overrides
from ssod_jax.process import stop_requests

log = logging.getLogger(__name__)

DEFAULT_PRESET = "ssod_small"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    default = f"that of the run in --workdir, or else {DEFAULT_PRESET}"
    parser.add_argument("--config", help=f"a preset, a Python file, or a run (default: {default})")
    parser.add_argument("--workdir", type=Path, required=True, help="the run's folder")
    accept_overrides(parser)


def run(args: argparse.Namespace) -> None:
    started, stop = time.monotonic(), Event()
    with stop_requests(stop, starting=True):
        from ssod_jax.backend import devices

        devices.join_hosts()  # First, so that the others hear of it if this host is stopped.
        from ssod_jax.config.overrides import load_config, override
        from ssod_jax.training.train import train

        config = override(load_config(args.config or _default_config(args)), overrides(args))
        summary = train(config, args.workdir, started, stop=stop).summary
    if devices.is_leader():
        steps, minutes = summary["step"], summary["minutes"]
        log.info("Trained %d steps in %.1f minutes. The run is in %s.", steps, minutes, args.workdir)


def _default_config(args: argparse.Namespace) -> str | Path:
    """A false start's config counts only if the command could not stand by itself."""
    from ssod_jax.runs.manifest import MANIFEST_FILE
    from ssod_jax.training.workdir import stored_config

    bare = "data.source" not in overrides(args)
    if stored_config(args.workdir) or (bare and (args.workdir / MANIFEST_FILE).exists()):
        log.info("Using the config stored in %s.", args.workdir)
        return args.workdir.absolute()
    return DEFAULT_PRESET
