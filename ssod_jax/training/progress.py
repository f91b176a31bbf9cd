"""What the user sees while a run trains: a bar on a terminal, and now and then a line anywhere else."""

import logging
import time
from collections.abc import Sequence
from typing import Self

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from ssod_jax.data.pipeline import Sampler
from ssod_jax.types import Example

log = logging.getLogger(__name__)

LINE_SECONDS = 30


def announce(sampler: Sampler, train: Sequence[Example], val: Sequence[Example] | None, classes: Sequence[str]) -> None:
    text = f"Training on {len(train)} images of {len(classes)} class{'es' * (len(classes) > 1)}"
    if "mask" in sampler.sample(0, np.random.default_rng(0)):
        true = sum(example.mask is not None for example in train) / len(train)
        text += f" ({true:.0%} with true masks, {1 - true:.0%} with masks filled in from boxes)"
    log.info("%s; %s.", text, f"{len(val)} for validation" if val else "no validation")


class Display:
    def __init__(self, visible: bool) -> None:
        console = Console(stderr=True)
        columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("left  {task.description}")
        self.visible, self.last_line = visible, time.monotonic()
        self.bar = Progress(*columns, console=console, disable=not (visible and console.is_terminal), transient=True)
        self.task = self.bar.add_task("compiling", total=None)

    def advance(self, step: int, total: int | None) -> None:
        self.bar.update(self.task, completed=step, total=total)

    def describe(self, metrics: dict[str, float]) -> None:
        text = f"loss {metrics['loss']:.3f}, {metrics['images_per_second']:.1f} images/s"
        self.bar.update(self.task, description=text)
        if self.visible and self.bar.disable and time.monotonic() - self.last_line > LINE_SECONDS:
            task, self.last_line = self.bar.tasks[0], time.monotonic()
            left = f" of {task.total}, {task.time_remaining / 60:.1f} min left" if task.time_remaining else ""
            log.info("Step %d%s: %s", task.completed, left, text)

    def __enter__(self) -> Self:
        if not self.bar.disable:
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bar.disable:
            self.bar.stop()
