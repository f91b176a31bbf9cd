"""The loop itself: step, log, validate and save, from the last checkpoint until the run ends or is stopped."""

import json
import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import Any

import jax
from ml_collections import ConfigDict

from ssod_jax.backend import devices
from ssod_jax.detectors import build_detector
from ssod_jax.io.files import write_atomically
from ssod_jax.runs.checkpoints import Checkpoints
from ssod_jax.runs.logs import MetricsLog
from ssod_jax.runs.manifest import Manifest
from ssod_jax.runs.run import SUMMARY_FILE, summarise
from ssod_jax.training.meter import Meter
from ssod_jax.training.progress import Display, announce
from ssod_jax.training.schedule import Plan, first_plan, rate_factor
from ssod_jax.training.signals import stop_requests
from ssod_jax.training.trainer import Trainer
from ssod_jax.training.validation import Validation
from ssod_jax.types import Batch, Example

log = logging.getLogger(__name__)

LEAST_WARMUPS = 15
"""A length given in epochs lasts at least this many warm-ups, or a small dataset would hardly be learnt."""
SPARE_SHARE, MOST_SPARE_SECONDS = 0.025, 30
"""What `train.minutes` keeps back for the last save."""
REFIT_STEPS = 10


class Session:
    """One process's stretch of a run. In a job of several hosts, all take the same branches at the same steps."""

    def __init__(
        self,
        config: ConfigDict,
        folder: Path,
        manifest: Manifest,
        examples: Sequence[Example],
        val: Sequence[Example] | None,
        started: float,
    ) -> None:
        self.config, self.folder, self.manifest = config, folder, manifest
        self.trainer = Trainer(config, manifest.classes, examples)
        if devices.is_leader():
            announce(self.trainer.batches.sampler, examples, val, manifest.classes)
        self.validation = None
        if val:
            detector = build_detector(config, manifest.classes)
            rows = config.train.batch_size // config.train.accumulate
            self.validation = Validation(detector, val, config.train.val_images, rows, self.trainer.layout)
        self.checkpoints = Checkpoints(folder, config.train.keep)
        self.best = self.checkpoints.best_record()
        record: dict[str, Any] = {"step": 0, "seconds": 0.0, "window": [], "done": False, "stale": 0}
        if steps := self.checkpoints.last.steps:
            record |= self.checkpoints.last.record(steps[-1])
            self.trainer.restore(self.checkpoints.last, steps[-1])
            log.info("Resuming from step %d.", steps[-1])
        else:
            self.trainer.begin()
        self.step, self.done, self.started = record["step"], record["done"], started - record["seconds"]
        self.meter = Meter(self.trainer.image_ids, record["window"])
        self.saved_at = time.monotonic()
        self.metrics: MetricsLog | None = None
        self.stale = record["stale"]  # Evaluations since the best one.
        self.timed, self.evaluation_seconds = bool(config.train.minutes and not config.train.steps), 0.0
        self.plan = Plan(**record["plan"]) if record.get("plan") else None
        if not self.timed:
            batches = config.train.epochs * len(self.trainer.batches.sampler) / config.train.batch_size
            least = LEAST_WARMUPS * config.optimizer.warmup_steps
            self.plan = Plan(config.train.steps or max(math.ceil(batches), least), config.train.evaluations)

    @property
    def seconds(self) -> float:
        """Spent on this run, over all its sessions."""
        return time.monotonic() - self.started

    def run(self) -> None:
        with ExitStack() as stack:
            stop = stack.enter_context(stop_requests())
            devices.from_all_hosts(0)  # Every host has read the folder before the leader changes it.
            if devices.is_leader():
                self.manifest.write(self.folder)
                self.metrics = stack.enter_context(MetricsLog(self.folder, self.step))
            stack.enter_context(self.checkpoints)
            batches = stack.enter_context(self.trainer.batches.stream(self.step, self.trainer.workers))
            display = stack.enter_context(Display(visible=devices.is_leader()))
            while not self.done:
                self._advance(batches, display)
                self._save_if_due(stop)
        if devices.is_leader():
            summary = summarise(self.step, self.seconds / 60, self.best)
            write_atomically(self.folder / SUMMARY_FILE, json.dumps(summary, indent=2).encode())
        if devices.from_all_hosts(stop.is_set()).any():  # Or a sweep would go on to its next trial.
            raise KeyboardInterrupt(f"Stopped, just as {self.folder} finished.")

    def _advance(self, batches: Iterator[Batch], display: Display) -> None:
        optimizer, plan, asked = self.config.optimizer, self.plan, time.monotonic()
        batch = next(batches)
        waited = time.monotonic() - asked
        rate = optimizer.learning_rate * rate_factor(optimizer.schedule, self.step, optimizer.warmup_steps, plan)
        self.step += 1
        self.meter.add(self.step, self.trainer.step(batch, rate), waited)
        display.advance(self.step, plan.steps if plan else None)
        self.done = plan is not None and self.step >= plan.steps
        if self.done or self.step % self.config.train.log_every == 0:
            row = self.meter.row(self.config.train.batch_size) | {"learning_rate": rate}
            self._log("train", row)
            display.describe(row)
        if self.validation and plan and plan.evaluated(self.step) > plan.evaluated(self.step - 1):
            self._validate(self.validation)
        if self.timed and not self.done:
            self._fit_to_budget()

    def _fit_to_budget(self) -> None:
        """Turns what is left of `train.minutes` into steps: when the warm-up is over or the time nearly is, and then
        again and again, since a machine's speed changes."""
        train = self.config.train
        budget = 60 * train.minutes - min(60 * train.minutes * SPARE_SHARE, MOST_SPARE_SECONDS)
        if self.plan is None:
            warming = self.step < self.config.optimizer.warmup_steps
            if warming and not devices.from_all_hosts(self.seconds > 0.8 * budget)[0]:
                return
        elif self.step % REFIT_STEPS:
            return
        self.meter.settle()
        if len(self.meter.durations) < 2:  # The first step is slower than the rest.
            return
        if self.validation and not self.evaluation_seconds:
            self.evaluation_seconds = self.validation.estimate_seconds(self.trainer.state.weights)
            self.meter.restart_clock()
        times = devices.from_all_hosts([budget - self.seconds, self.meter.step_seconds(), self.evaluation_seconds])
        left, step_seconds, evaluation = (float(by_host[0]) for by_host in times)
        plan = self.plan or first_plan(self.step, left, evaluation, train.evaluations)
        self.plan = plan.refitted(self.step, left, step_seconds, evaluation)

    def _validate(self, validation: Validation) -> None:
        self.meter.settle()
        weights = self.trainer.state.weights
        result = validation(weights) | {"step": self.step}
        self._log("val", result["scores"])
        # After a kill, the best may be from a later step than the one being repeated.
        if self.best is None or (self.step > self.best["step"] and result["score"] > self.best["score"]):
            self.best = result
            self.checkpoints.best.save(self.step, result, weights=weights)
        if devices.is_leader():
            name = validation.spec.metric
            log.info("Step %d: validation %s %.4f (best %.4f)", self.step, name, result["score"], self.best["score"])
        self.stale = self.stale + 1 if self.step > self.best["step"] else 0
        if not self.done and 0 < self.config.train.patience <= self.stale:
            log.info("Stopping early: no better score in %d evaluations.", self.stale)
            self.done = True
        self.meter.restart_clock()

    def _save_if_due(self, stop: Event) -> None:
        # Hosts must agree, and asking them every step would stall the devices.
        if jax.process_count() > 1 and not self.done and self.step % self.config.train.log_every:
            return
        overdue = time.monotonic() - self.saved_at >= self.config.train.save_seconds
        stopping, overdue = (by_host.any() for by_host in devices.from_all_hosts([stop.is_set(), overdue]))
        if stopping or overdue or self.done:
            self.meter.settle()
            self.checkpoints.best.wait()  # Or a resumed run could pass this best by.
            state = self.trainer.state
            record = {"step": self.step, "seconds": self.seconds, "window": list(self.meter.window), "done": self.done}
            record |= {"stale": self.stale, "plan": self.plan and self.plan._asdict()}
            self.checkpoints.last.save(self.step, record, weights=state.weights, state=state.to_tree())
            self.saved_at = time.monotonic()
        if stopping and not self.done:
            raise KeyboardInterrupt(f"Stopped at step {self.step}. Repeat the command to continue.")

    def _log(self, group: str, metrics: dict[str, float]) -> None:
        if self.metrics:
            self.metrics.write(self.step, self.seconds / 60, group, metrics)
