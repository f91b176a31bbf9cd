import random

import pytest

from ssod_jax import preset
from ssod_jax.config.overrides import override
from ssod_jax.training.budget import Budget
from ssod_jax.training.schedule import Plan, first_plan, rate_factor


def test_the_warm_up_is_the_same_before_and_after_planning():
    plan = Plan(steps=95, evaluations=3)
    assert [rate_factor("steps", step, 5, None) for step in range(5)] == [0.2, 0.4, 0.6, 0.8, 1]
    assert [rate_factor("steps", step, 5, plan) for step in (0, 4, 64, 65, 94)] == pytest.approx([0.2, 1, 1, 0.1, 0.01])
    assert [step for step in range(1, 96) if plan.evaluated(step) > plan.evaluated(step - 1)] == [32, 64, 95]


@pytest.mark.parametrize(
    ("seconds", "evaluations", "image_share"),
    [(4000, 10, 1), (800, 6, 1), (240, 4, 0.5), (80, 3, 0.25), (10, 2, 0.25), (-5, 1, 1)],
)
def test_a_plan_fills_the_time_and_gives_little_to_validation(seconds, evaluations, image_share):
    plan = first_plan(30, seconds, full_seconds=4, least_seconds=1, evaluations=10)
    plan = plan.refitted(30, seconds, step_seconds=0.5, evaluation_seconds=4)
    interim = 4 * (evaluations - 1) * image_share
    assert (plan.evaluations, plan.image_share) == (evaluations, image_share) and interim <= max(seconds / 40, 1)
    assert plan.steps == 30 + max(2 * (seconds - interim - 4), 1)


def test_one_epoch_is_one_epoch_however_long_the_warm_up():
    budget = Budget(override(preset("ssod"), {"train.epochs": 1}), samples=320, started=0)
    rates = [budget.learning_rate(step) for step in range(10)]
    assert budget.steps == 10 and rates[0] < max(rates) == budget.optimizer.learning_rate > rates[-1]


@pytest.mark.parametrize("seed", range(20))
def test_refitting_never_raises_the_rate_nor_skips_or_repeats_an_evaluation(seed):
    rng, plan, step, left, rates, evaluations = random.Random(seed), first_plan(5, 600, 1, 1, 7), 5, 600, [], 0
    while step < plan.steps:
        if step % 5 == 0:
            seconds = rng.uniform(0.5, 2)
            plan = plan.refitted(step, left, seconds, evaluation_seconds=1)
        rates.append(rate_factor("linear", step, 5, plan))
        step += 1
        due = plan.evaluated(step) > plan.evaluated(step - 1)
        left, evaluations = left - seconds - due, evaluations + due
    assert rates == sorted(rates, reverse=True) and rates[0] == 1 and 0 < rates[-1] < 0.01
    assert evaluations == 7 and abs(left) <= 2
