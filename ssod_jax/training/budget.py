"""How long a run lasts, in steps, epochs or minutes, and so where its schedule and its validations fall."""

import math
import time

from ml_collections import ConfigDict

from ssod_jax.backend.devices import from_all_hosts
from ssod_jax.training.meter import Meter
from ssod_jax.training.schedule import Plan, first_plan, rate_factor
from ssod_jax.training.trainer import Trainer
from ssod_jax.training.validation import Validation

SPARE_SHARE, MOST_SPARE_SECONDS = 0.025, 30
"""What `train.minutes` keeps back for the last save."""
MOST_WARMUP_SHARE = 0.5
REFIT_STEPS = 10


class Budget:
    """A timed run has no plan until its warm-up has shown how long a step takes."""

    def __init__(self, config: ConfigDict, samples: int, started: float, plan: Plan | None = None) -> None:
        """`samples` make an epoch, and the run's time counts from `started`. A resumed run brings its `plan`."""
        self.train, self.optimizer, self.started, self.plan = config.train, config.optimizer, started, plan
        self.timed, self.validation_seconds = bool(self.train.minutes and not self.train.steps), (0.0, 0.0)
        if not (self.timed or plan):
            steps = self.train.steps or math.ceil(self.train.epochs * samples / self.train.batch_size)
            warmup = min(self.optimizer.warmup_steps, int(MOST_WARMUP_SHARE * steps))
            self.plan = Plan(steps, self.train.evaluations, warmup_steps=warmup)

    @property
    def seconds(self) -> float:
        """Spent on this run, before and since it was resumed."""
        return time.monotonic() - self.started

    @property
    def steps(self) -> int | None:
        return self.plan.steps if self.plan else None

    def learning_rate(self, step: int) -> float:
        """For the update that follows `step` finished ones."""
        factor = rate_factor(self.optimizer.schedule, step, self.optimizer.warmup_steps, self.plan)
        return self.optimizer.learning_rate * factor

    def ends_at(self, step: int) -> bool:
        return self.plan is not None and step >= self.plan.steps

    def validates_at(self, step: int) -> bool:
        return self.plan is not None and self.plan.evaluated(step) > self.plan.evaluated(step - 1)

    def validation_share(self, step: int) -> float:
        """How much of the validation images there is time for."""
        return 1.0 if self.plan is None or self.ends_at(step) else self.plan.image_share

    def refit(self, step: int, meter: Meter, validation: Validation | None, trainer: Trainer) -> None:
        """Turns what is left of `train.minutes` into steps: when the warm-up is over, or has had its share of the time,
        and then again and again, since a machine's speed changes. All hosts go by the first one's clock."""
        total = 60 * self.train.minutes
        usable = total - min(total * SPARE_SHARE, MOST_SPARE_SECONDS)
        if self.plan is None:
            stepping = sum(meter.durations) / max(len(meter.durations), 1) * step
            overlong = stepping > MOST_WARMUP_SHARE * (stepping + usable - self.seconds)
            if step < self.optimizer.warmup_steps and not from_all_hosts(overlong)[0]:
                return
        elif step % REFIT_STEPS:
            return
        meter.settle()
        if len(meter.durations) < 2:  # The first step is slower than the rest.
            return
        if validation and not any(self.validation_seconds):
            with meter.paused():
                self.validation_seconds = validation.estimate_seconds(trainer.state.weights)
        times = from_all_hosts([usable - self.seconds, meter.step_seconds(), *self.validation_seconds])
        left, step_seconds, full_seconds, least_seconds = (float(by_host[0]) for by_host in times)
        plan = self.plan or first_plan(step, left, full_seconds, least_seconds, self.train.evaluations)
        self.plan = plan.refitted(step, left, step_seconds, full_seconds)
