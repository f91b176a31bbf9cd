"""When things happen in a run: the learning rate, the evaluations, and the steps that fit a time budget."""

import math
from collections.abc import Callable

from ssod_jax.runs.manifest import Plan

DECAYS: dict[str, Callable[[float], float]] = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "steps": lambda done: 0.1 ** ((done >= 2 / 3) + (done >= 8 / 9)),
    "constant": lambda done: 1.0,
}
EVALUATION_SHARE = 0.1
"""The most of a time budget that goes to validation, though the last step is always validated."""


def rate_factor(schedule: str, step: int, warmup_steps: int, plan: Plan | None) -> float:
    """For the update that follows `step` finished ones. The warm-up does not depend on the plan, so that it can run
    before there is one."""
    if plan is None or step < warmup_steps:
        return min((step + 1) / max(warmup_steps, 1), 1.0)
    return DECAYS[schedule]((step - warmup_steps) / (plan.steps - warmup_steps))


def evaluation_steps(plan: Plan) -> set[int]:
    """Evenly spaced, ending on the last step."""
    return {math.ceil(plan.steps * number / plan.evaluations) for number in range(1, plan.evaluations + 1)}


def fit_plan(step: int, seconds_left: float, step_seconds: float, evaluation_seconds: float, evaluations: int) -> Plan:
    if evaluation_seconds:
        evaluations = max(1, min(evaluations, int(EVALUATION_SHARE * seconds_left / evaluation_seconds)))
    more = int((seconds_left - evaluations * evaluation_seconds) / step_seconds)
    return Plan(step + max(more, 1), evaluations)
