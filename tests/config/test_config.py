import json
import random
from pathlib import Path

import pytest

from ssod_jax import preset
from ssod_jax.cli import main
from ssod_jax.config.overrides import flatten, load_config, override, unflatten
from ssod_jax.config.presets import PRESETS
from ssod_jax.training.checks import check_config
from ssod_jax.training.schedule import Plan, first_plan, rate_factor

CONFIG_FILES = sorted(Path(__file__).parents[2].glob("configs/*.py"))


@pytest.mark.parametrize("name", [*PRESETS, *CONFIG_FILES], ids=lambda name: Path(name).name)
def test_every_config_is_valid_and_survives_json_and_the_command_line(name):
    config = load_config(name)
    check_config(config)
    flat = flatten(config)
    assert flatten(unflatten(json.loads(json.dumps(flat)))) == flat
    assert flatten(override(config, {key: str(value) for key, value in flat.items()})) == flat


def test_text_is_read_as_the_type_of_its_key():
    texts = {
        "train.steps": "1e3",
        "augment.flip": "false",
        "augment.zoom": "1,2",
        "data.classes": "cat, 7",
        "init_from": "1",
    }
    config = override(preset(), texts)
    assert [config[key] for key in texts] == [1000, False, (1, 2), ("cat", "7"), "1"]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--data=no/such/folder", "no/such/folder"),
        ("--config=ssod_smal", "Did you mean 'ssod_small'?"),
        ("--config=nothing.py", "No Python file at nothing.py"),
        ("--config.train.step=3", "Did you mean 'train.steps'?"),
        ("--config.train.steps=2.5", "train.steps takes a whole number"),
        ("--config.train.batch_size=0", "train.batch_size must be at least 1"),
        ("--config.augment.zoom=1.2", "takes the least and the most"),
        ("--config.model.down_repeats=1,0", "must be from 1 to 32"),
        ("--config.model.attention=off", "Choose from: none, spatial"),
        ("--config.model.weights=gone.safetensors", "No weights file at gone.safetensors"),
    ],
)
def test_a_mistake_gets_one_clear_line(tmp_path, capsys, flag, message):
    assert main(["train", f"--workdir={tmp_path}", "--data=scenes:4", flag]) == 1
    lines = [line for line in capsys.readouterr().err.splitlines() if not line.startswith(("Chosen", "Training on"))]
    assert len(lines) == 1
    assert message in lines[0]


def test_the_warm_up_is_the_same_before_and_after_planning():
    plan = Plan(steps=95, evaluations=3)
    assert [rate_factor("steps", step, 5, None) for step in range(5)] == [0.2, 0.4, 0.6, 0.8, 1]
    assert [rate_factor("steps", step, 5, plan) for step in (0, 4, 64, 65, 94)] == pytest.approx([0.2, 1, 1, 0.1, 0.01])
    assert [step for step in range(1, 96) if plan.evaluated(step) > plan.evaluated(step - 1)] == [32, 64, 95]


def test_a_plan_fills_the_time_and_limits_validation():
    # With 100 s there are 10 for validation: 4 for the last, and 2 for each of three previews on half the images.
    for seconds, expected in (200, (390, 5, 1)), (100, (210, 4, 0.5)), (-5, (31, 1, 1)):
        plan = first_plan(30, seconds, evaluation_seconds=4, evaluations=10)
        plan = plan.refitted(30, seconds, step_seconds=0.5, evaluation_seconds=4)
        assert (plan.steps, plan.evaluations, plan.image_share) == expected


@pytest.mark.parametrize("seed", range(20))
def test_refitting_never_raises_the_rate_nor_skips_or_repeats_an_evaluation(seed):
    rng, plan, step, left, rates, evaluations = random.Random(seed), first_plan(5, 600, 1, 7), 5, 600, [], 0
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
