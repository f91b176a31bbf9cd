"""Training from start to finish: repeat the call and it carries on from the last checkpoint."""

import json
import logging
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from threading import Event

import jax
import numpy as np
from ml_collections import ConfigDict

from ssod_jax.backend import compiling, devices
from ssod_jax.config.overrides import override
from ssod_jax.data.depth import with_pixel_range
from ssod_jax.data.pipeline import Sampler
from ssod_jax.data.sizes import ObjectSizes
from ssod_jax.data.sources import absolute_source
from ssod_jax.detectors.auto import resolve
from ssod_jax.errors import Stopped
from ssod_jax.io.files import write_atomically
from ssod_jax.nn.kernels.compute import for_platform
from ssod_jax.process import stop_requests
from ssod_jax.runs.manifest import Manifest
from ssod_jax.runs.run import SUMMARY_FILE, Run, configured_dataset, configured_splits, detector_for, summarise
from ssod_jax.training.callbacks import Callbacks, watching
from ssod_jax.training.checks import check_training_keys
from ssod_jax.training.saving import Saver
from ssod_jax.training.trainer import Trainer
from ssod_jax.training.validation import Validation
from ssod_jax.training.workdir import claim, manifest_for, stored_config
from ssod_jax.types import Example

log = logging.getLogger(__name__)


def loop(trainer: Trainer, validation: Validation | None, saver: Saver, callbacks: Callbacks, stop: Event) -> None:
    """Step, log, validate and save. In a job of several hosts, all take the same branches at the same steps."""
    progress, budget, meter, settings = saver.progress, saver.budget, saver.meter, trainer.config.train
    loader = trainer.batches.stream(progress.step, trainer.workers, while_waiting=partial(_give_up_if_stopped, stop))
    with loader as batches, saver.saving_at_the_end():
        while not progress.done:
            if not progress.validation_due:
                with meter.waiting():
                    batch = next(batches)
                learning_rate = budget.learning_rate(progress.step)
                progress.step += 1
                meter.add(progress.step, trainer.step(batch, learning_rate))
                progress.done = budget.ends_at(progress.step)
                progress.validation_due = validation is not None and budget.validates_at(progress.step)
                callbacks.on_step(progress.step, budget.steps)
                if progress.done or progress.step % settings.log_every == 0:
                    metrics = meter.row(settings.batch_size) | {"learning_rate": learning_rate}
                    callbacks.on_log(progress.step, budget.seconds, "train", metrics)

            if validation and progress.validation_due:
                with meter.paused():
                    share = budget.validation_share(progress.step)
                    result = validation(progress.step, trainer.state.weights, share, None if progress.done else stop)
                    callbacks.on_validation(result, budget.seconds)
                    saver.keep_if_best(result)

            if budget.timed and not progress.done:
                budget.refit(progress.step, meter, validation, trainer)
            saver.save_if_due(stop)


def train(
    config: ConfigDict, workdir: Path, started: float | None = None, alone: bool = False, stop: Event | None = None
) -> Run:
    """`started` is the `time.monotonic()` from which `train.minutes` counts; by default, now. With `alone`, the
    process keeps to itself even where the environment makes it one of a job's hosts. Signals set `stop`."""
    started, stop = started or time.monotonic(), stop or Event()
    if not alone:
        devices.join_hosts()
    compiling.start()
    devices.stop_together(stop)
    check_training_keys(config)
    dataset = configured_dataset(config)
    places = {key: absolute_source(config[key]) for key in ("data.source", "data.masks") if config[key]}
    config = override(config, places | {"data.task": dataset.task})
    examples, val = configured_splits(config, dataset)
    with claim(workdir):
        config = resolve(config, dataset.classes, examples, stored_config(workdir))
        detector = detector_for(config, dataset, for_platform(config.train.precision, training=True))
        scale = detector.spec.pixel_range
        examples, val = with_pixel_range(examples, scale), val and with_pixel_range(val, scale)
        manifest = manifest_for(workdir, config, dataset.classes, examples, val)
        run = Run(workdir.resolve(), config, dataset.classes)
        if run.finished:
            log.info("%s is finished; nothing to do.", workdir)
        else:
            trainer = Trainer(config, detector, examples)
            _announce(trainer.batches.sampler, examples, val, dataset.classes)
            if dataset.task == "detection" and devices.is_leader():
                ObjectSizes(examples, dataset.classes, detector.spec, detector.matchable).announce()
            _finish(run, manifest, trainer, val, started, stop)
    return Run.open(workdir)


def _finish(
    run: Run, manifest: Manifest, trainer: Trainer, val: Sequence[Example] | None, started: float, stop: Event
) -> None:
    """Validation computes as prediction will, which on a CPU is more exact than training."""
    settings = run.config.train
    rows = settings.batch_size // settings.accumulate
    validation = Validation(run.detector, val, settings.val_images, rows, trainer.layout) if val else None
    saver = Saver(run.config, run.path, trainer, started)
    with stop_requests(stop):
        devices.stop_together(stop)  # Every host has also read the folder, then, before the leader changes it.
        if devices.is_leader():
            manifest.write(run.path)
        with watching(run, saver.progress.step) as callbacks:
            loop(trainer, validation, saver, callbacks, stop)
            if devices.is_leader():
                summary = summarise(saver.progress.step, saver.budget.seconds / 60, saver.best)
                write_atomically(run.path / SUMMARY_FILE, json.dumps(summary, indent=2).encode())
        devices.stop_together(stop, f"Stopped, just as {run.path} finished.")  # Or a sweep would go on.


def _give_up_if_stopped(stop: Event) -> None:
    """Other hosts would be in the next step by now, so only a lone one can stop here and save."""
    if stop.is_set() and jax.process_count() == 1:
        raise Stopped


def _announce(
    sampler: Sampler, train: Sequence[Example], val: Sequence[Example] | None, classes: Sequence[str]
) -> None:
    text = f"Training on {len(train)} images of {len(classes)} class{'es' * (len(classes) > 1)}"
    if "mask" in sampler.sample(0, np.random.default_rng(0)):
        true = sum(example.mask is not None for example in train) / len(train)
        text += f" ({true:.0%} with true masks, {1 - true:.0%} with masks filled in from boxes)"
    if devices.is_leader():
        log.info("%s; %s.", text, f"{len(val)} for validation" if val else "no validation")
