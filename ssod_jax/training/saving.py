"""What a run remembers besides its arrays, and when it saves the best and the last checkpoint."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any

import jax
from ml_collections import ConfigDict

from ssod_jax.backend.devices import from_all_hosts, is_leader
from ssod_jax.errors import Stopped
from ssod_jax.runs.checkpoints import Checkpoints
from ssod_jax.training.budget import Budget
from ssod_jax.training.meter import Meter
from ssod_jax.training.schedule import Plan
from ssod_jax.training.trainer import Trainer
from ssod_jax.training.validation import Validated

log = logging.getLogger(__name__)


@dataclass
class Progress:
    step: int = 0
    done: bool = False
    validation_due: bool = False
    """Saved as true when a signal cuts a validation short."""
    stale: int = 0
    """Validations since the best one."""
    threshold: float | None = None
    """What the latest validation chose."""


class Saver:
    """Restores the trainer, its progress, its meter and its budget from the last checkpoint, and saves them again."""

    def __init__(self, config: ConfigDict, folder: Path, trainer: Trainer, started: float) -> None:
        self.settings, self.trainer = config.train, trainer
        self.checkpoints = Checkpoints(folder, config.train.keep)
        self.best = self.checkpoints.best_record()
        record: dict[str, Any] = {"seconds": 0.0, "window": [], "plan": None}
        if steps := self.checkpoints.last.steps:
            record |= self.checkpoints.last.record(steps[-1])
            trainer.restore(self.checkpoints.last, steps[-1])
            log.info("Resuming from step %d.", steps[-1])
        else:
            trainer.begin()
        seconds, window, plan = (record.pop(key) for key in ("seconds", "window", "plan"))
        self.progress, self.meter = Progress(**record), Meter(trainer.image_ids, window)
        self.budget = Budget(config, len(trainer.batches.sampler), started - seconds, Plan(**plan) if plan else None)
        self._saved_step, self._saved_at = self.progress.step, time.monotonic()

    def keep_if_best(self, result: Validated) -> None:
        """Also ends the run when `train.patience` has run out."""
        progress = self.progress
        progress.validation_due, progress.threshold = False, result.threshold
        if result.preview:
            return
        # After a kill, the best may be from a later step than the one being repeated.
        if self.best is None or (result.step > self.best["step"] and result.score > self.best["score"]):
            self.best = {key: getattr(result, key) for key in ("step", "score", "threshold", "scores")}
            self.checkpoints.best.save(result.step, self.best, weights=self.trainer.state.weights)
        progress.stale = progress.stale + 1 if result.step > self.best["step"] else 0
        if not progress.done and 0 < self.settings.patience <= progress.stale:
            progress.done = True
            if is_leader():
                log.info("Stopping early: no better score in %d evaluations.", progress.stale)

    def save_if_due(self, stop: Event) -> None:
        """Raises `Stopped` if any host has been asked to `stop`."""
        # Hosts must agree, and asking them every step would stall the devices.
        if self.progress.done or (jax.process_count() > 1 and self.progress.step % self.settings.log_every):
            return
        overdue = time.monotonic() - self._saved_at >= self.settings.save_seconds
        stopping, overdue = (by_host.any() for by_host in from_all_hosts([stop.is_set(), overdue]))
        if stopping:
            raise Stopped
        if overdue:
            self._save()

    @contextmanager
    def saving_at_the_end(self) -> Iterator[None]:
        """Saves when the block finishes or is `Stopped`, and returns once that is on disk."""
        with self.checkpoints:
            try:
                yield
            except Stopped:
                self._save()
                raise Stopped(f"Stopped at step {self.progress.step}. Repeat the command to continue.") from None
            self._save()

    def _save(self) -> None:
        step, state, plan = self.progress.step, self.trainer.state, self.budget.plan
        if step == self._saved_step:
            return
        self.meter.settle()  # Which refuses a step that gave NaN.
        self.checkpoints.best.wait()  # Or a resumed run could pass this best by.
        record = vars(self.progress) | {"seconds": self.budget.seconds, "window": list(self.meter.window)}
        record["plan"] = plan and plan._asdict()
        self.checkpoints.last.save(step, record, weights=state.weights, state=state.to_tree())
        self._saved_step, self._saved_at = step, time.monotonic()
