"""When things happen in a run: the learning rate, the evaluations, and the steps that fit a time budget."""

import math
from collections.abc import Callable
from typing import NamedTuple

DECAYS: dict[str, Callable[[float], float]] = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "steps": lambda done: 0.1 ** ((done >= 2 / 3) + (done >= 8 / 9)),
    "constant": lambda done: 1.0,
}
EVALUATION_SHARE = 0.1
"""The most of a time budget that goes to validation, though the last step is always validated."""


class Plan(NamedTuple):
    """The schedule is spread evenly over the steps from `since`, when `done` of it had passed, to `steps`."""

    steps: int
    evaluations: int
    since: int = 0
    done: float = 0.0

    def share(self, step: int) -> float:
        """How much of the schedule has passed after `step` steps."""
        return self.done + (1 - self.done) * (step - self.since) / (self.steps - self.since)

    def evaluated(self, step: int) -> int:
        """How many evaluations fall on `step` or before it. They are evenly spaced, and end on the last step."""
        return math.floor(self.evaluations * self.share(step) + 1e-11)  # Or rounding could put one off.

    def refitted(self, step: int, seconds_left: float, step_seconds: float, evaluation_seconds: float) -> "Plan":
        """What is left of the schedule, stretched or squeezed to end on time."""
        for_steps = seconds_left - (self.evaluations - self.evaluated(step)) * evaluation_seconds
        return Plan(step + max(int(for_steps / step_seconds), 1), self.evaluations, step, self.share(step))


def rate_factor(schedule: str, step: int, warmup_steps: int, plan: Plan | None) -> float:
    """For the update that follows `step` finished ones. The warm-up does not depend on the plan, so that it can run
    before there is one."""
    if plan is None or step < warmup_steps:
        return min((step + 1) / max(warmup_steps, 1), 1.0)
    return DECAYS[schedule](plan._replace(since=max(plan.since, warmup_steps)).share(step))


def first_plan(step: int, seconds_left: float, evaluation_seconds: float, evaluations: int) -> Plan:
    """Has the evaluations that fit, and a single step until it is refitted."""
    if evaluation_seconds:
        evaluations = max(1, min(evaluations, int(EVALUATION_SHARE * seconds_left / evaluation_seconds)))
    return Plan(step + 1, evaluations, since=step)
