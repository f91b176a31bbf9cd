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
INTERIM_SHARE = 0.025
"""What a time budget gives to the validations before the last, which is always on all the images."""
PREVIEWS = 3
"""Where fewer than these would fit, they are previews on some of the images. There is always one."""


class Plan(NamedTuple):
    """The schedule is spread evenly over the steps from `since`, when `done` of it had passed, to `steps`."""

    steps: int
    evaluations: int
    since: int = 0
    done: float = 0.0
    warmup_steps: int | None = None
    """Set where the run has no room for the config's."""
    image_share: float = 1.0
    """How much of the validation images each evaluation but the last takes."""

    def share(self, step: int) -> float:
        """How much of the schedule has passed after `step` steps."""
        return self.done + (1 - self.done) * (step - self.since) / (self.steps - self.since)

    def evaluated(self, step: int) -> int:
        """How many evaluations fall on `step` or before it. They are evenly spaced, and end on the last step."""
        return math.floor(self.evaluations * self.share(step) + 1e-11)  # Or rounding could put one off.

    def refitted(self, step: int, seconds_left: float, step_seconds: float, evaluation_seconds: float) -> "Plan":
        """What is left of the schedule, stretched or squeezed to end on time."""
        evaluations = 1 + (self.evaluations - self.evaluated(step) - 1) * self.image_share
        steps_left = max(int((seconds_left - evaluations * evaluation_seconds) / step_seconds), 1)
        return self._replace(steps=step + steps_left, since=step, done=self.share(step))


def rate_factor(schedule: str, step: int, warmup_steps: int, plan: Plan | None) -> float:
    """For the update that follows `step` finished ones. The warm-up does not depend on the plan, so that it can run
    before there is one."""
    if plan and plan.warmup_steps is not None:
        warmup_steps = plan.warmup_steps
    if plan is None or step < warmup_steps:
        return min((step + 1) / max(warmup_steps, 1), 1.0)
    return DECAYS[schedule](plan._replace(since=max(plan.since, warmup_steps)).share(step))


def first_plan(step: int, seconds_left: float, full_seconds: float, least_seconds: float, evaluations: int) -> Plan:
    """Has the evaluations that fit, and a single step until it is refitted. The seconds are those of an evaluation on
    all the images, and of the smallest preview."""
    plan = Plan(step + 1, evaluations, since=step, warmup_steps=step)
    if not full_seconds or evaluations == 1:
        return plan
    if seconds_left <= full_seconds:
        return plan._replace(evaluations=1)
    seconds = INTERIM_SHARE * seconds_left
    interim = min(max(int(seconds / full_seconds), min(int(seconds / least_seconds), PREVIEWS), 1), evaluations - 1)
    share = min(max(seconds / interim, least_seconds) / full_seconds, 1.0)
    return plan._replace(evaluations=interim + 1, image_share=share)
