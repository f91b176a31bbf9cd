"""Training from start to finish: repeat the call and it carries on from the last checkpoint."""

import logging
import time
from pathlib import Path

from ml_collections import ConfigDict

from ssod_jax.backend import compiling, devices
from ssod_jax.config.overrides import override
from ssod_jax.data.sources import absolute_source
from ssod_jax.runs.run import SUMMARY_FILE, Run, check_task, configured_dataset, configured_splits
from ssod_jax.training.checks import check_config
from ssod_jax.training.session import Session
from ssod_jax.training.workdir import claim, manifest_for

log = logging.getLogger(__name__)


def train(config: ConfigDict, workdir: Path, started: float | None = None, alone: bool = False) -> Run:
    """`started` is the `time.monotonic()` from which `train.minutes` counts; by default, now. With `alone`, the
    process keeps to itself even where the environment makes it one of a job's hosts."""
    started = started or time.monotonic()
    if not alone:
        devices.join_hosts()
    compiling.start()
    check_config(config)
    dataset = configured_dataset(config)
    places = {key: absolute_source(config[key]) for key in ("data.source", "data.masks") if config[key]}
    config = override(config, places | {"data.task": dataset.task})
    check_task(config, dataset)
    examples, val = configured_splits(config, dataset)
    with claim(workdir):
        manifest = manifest_for(workdir, config, dataset.classes, examples, val)
        if (workdir / SUMMARY_FILE).exists():
            log.info("%s is finished; nothing to do.", workdir)
        else:
            Session(config, workdir, manifest, examples, val, started).run()
    return Run.open(workdir)
