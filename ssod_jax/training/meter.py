"""Collects each step's metrics without stalling the device, and refuses any that is not finite."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
import numpy as np

from ssod_jax.errors import UserError
from ssod_jax.training.step import Metrics

STEPS_IN_FLIGHT = 2


class Meter:
    def __init__(self, image_ids: Callable[[int], list[str]], window: list[dict[str, float]]) -> None:
        """`window` holds the metrics of the steps since the last log row."""
        self.image_ids, self.window = image_ids, window
        self.in_flight: deque[tuple[int, Metrics]] = deque()
        self.durations: deque[float] = deque(maxlen=200)
        self.restart_clock()

    def restart_clock(self) -> None:
        self.since = self.last_finish = time.monotonic()
        self.steps, self.waited = 0, 0.0

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """For a batch."""
        asked = time.monotonic()
        yield
        self.waited += time.monotonic() - asked

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Finishes the steps in hand, and keeps the block out of their speed."""
        self.settle()
        started = time.monotonic()
        yield
        self.last_finish = time.monotonic()
        self.since += self.last_finish - started

    def add(self, step: int, metrics: Metrics) -> None:
        if not (self.durations or self.in_flight):  # The first step has just been compiled, which is not its speed.
            self.restart_clock()
        self.in_flight.append((step, metrics))
        self.steps += 1
        self.settle(STEPS_IN_FLIGHT - 1)

    def settle(self, leave: int = 0) -> None:
        """Waits for the steps that are still running."""
        while len(self.in_flight) > leave:
            step, arrays = self.in_flight.popleft()
            metrics = {name: float(value) for name, value in jax.device_get(arrays).items()}
            if bad := [name for name, value in metrics.items() if not math.isfinite(value)]:
                raise UserError(
                    f"Step {step} gave NaN or infinity in {', '.join(bad)}; that state was not saved. "
                    f"Try a lower optimizer.learning_rate, or check these images: {', '.join(self.image_ids(step - 1))}"
                )
            self.window.append(metrics)
            self.durations.append(time.monotonic() - self.last_finish)
            self.last_finish = time.monotonic()

    def step_seconds(self) -> float:
        """Leaves out the earlier steps, which fill caches, and caps the slowest, since a stall seldom repeats."""
        recent = np.array(self.durations)[(len(self.durations) + 1) // 3 :]
        return float(recent.clip(max=np.quantile(recent, 0.95, method="higher")).mean())

    def row(self, batch_size: int) -> dict[str, float]:
        """The means since the last row. `data_wait` is the share of that time spent waiting for batches."""
        self.settle()
        seconds = time.monotonic() - self.since
        row = {name: float(np.mean([metrics[name] for metrics in self.window])) for name in self.window[0]}
        row |= {"images_per_second": self.steps * batch_size / seconds, "data_wait": self.waited / seconds}
        self.window = []
        self.restart_clock()
        return row
