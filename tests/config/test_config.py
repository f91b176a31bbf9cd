import json
from pathlib import Path

import pytest

from ssod_jax import preset
from ssod_jax.cli import main
from ssod_jax.config.overrides import flatten, load_config, override, unflatten
from ssod_jax.config.presets import PRESETS
from ssod_jax.training.checks import check_config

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
    progress = "Read", "Chosen", "Training on"
    lines = [line for line in capsys.readouterr().err.splitlines() if not line.startswith(progress)]
    assert len(lines) == 1
    assert message in lines[0]
