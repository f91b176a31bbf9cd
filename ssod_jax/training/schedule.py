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
"""What a time budget gives to validation, though the last step is always validated in full."""
LEAST_EVALUATIONS, LEAST_PREVIEW_SHARE = 4, 0.03
"""Where fewer would fit, all but the last are previews on fewer images, which together get at least this share."""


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


def first_plan(step: int, seconds_left: float, evaluation_seconds: float, evaluations: int) -> Plan:
    """Has the evaluations that fit, and a single step until it is refitted."""
    plan, least = Plan(step + 1, evaluations, since=step, warmup_steps=step), min(evaluations, LEAST_EVALUATIONS)
    if not evaluation_seconds or evaluations == 1:
        return plan
    room = seconds_left / evaluation_seconds
    if room <= 1:
        return plan._replace(evaluations=1)
    if EVALUATION_SHARE * room >= least:
        return plan._replace(evaluations=min(evaluations, int(EVALUATION_SHARE * room)))
    previews = max(EVALUATION_SHARE * room - 1, LEAST_PREVIEW_SHARE * room)
    return plan._replace(evaluations=least, image_share=min(previews / (least - 1), 1.0))
