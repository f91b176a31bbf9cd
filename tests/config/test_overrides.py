import json
import re
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from ml_collections import config_dict

from ssod_jax import UserError, preset
from ssod_jax.config import stored
from ssod_jax.config.overrides import check_placeholders, flatten, load_config, override, unflatten
from ssod_jax.config.presets import PRESETS
from ssod_jax.runs.manifest import read_manifest
from ssod_jax.sweeps.experiment import unused_settings


def stored_manifest(name, folder):
    with tarfile.open(Path(__file__).parents[1] / "stored" / "format1" / f"{name}.tar.xz") as archive:
        archive.extract(f"{name}/run.json", folder, filter="data")
    return folder / name


@pytest.mark.parametrize("name", PRESETS)
def test_the_first_releases_runs_get_every_key_of_a_preset(name, tmp_path):
    config = preset(name)
    folder = stored_manifest({"ssod": "multibox", "a3net": "a3net"}[config.detector], tmp_path)
    old = read_manifest(folder).config
    missing = flatten(config).keys() - old.keys()
    missing -= unused_settings(missing, [old]).keys()
    assert not missing, "Give stored runs the value that keeps their behaviour, in config/stored.py."


def test_a_stored_run_gets_added_keys_and_keeps_its_own(tmp_path, monkeypatch):
    folder = stored_manifest("aligned", tmp_path)
    seed = read_manifest(folder).config["seed"]
    monkeypatch.setitem(stored.ADDED_KEYS, "ssod", {"model.novelty": "off", "seed": seed + 1})
    for config in read_manifest(folder).config, load_config(folder):
        assert (config["model.novelty"], config["seed"]) == ("off", seed)


def test_references_follow_an_override_and_the_original_is_left_alone():
    config = preset()
    config.optimizer.weight_decay = config.optimizer.get_ref("learning_rate") * 10
    changed = override(override(config, {"seed": 1}), {"optimizer.learning_rate": "0.5"})
    assert changed.optimizer.weight_decay == 5
    assert config.optimizer.weight_decay == 10 * preset().optimizer.learning_rate
    assert override(changed, {"optimizer.weight_decay": 1, "optimizer.learning_rate": 2}).optimizer.weight_decay == 1


def test_placeholders_and_numpy_numbers_can_be_overridden_and_stored():
    config = preset()
    config.optimizer.learning_rate = np.logspace(-3, -2, 2)[0]
    config.optimizer.ema = np.float64(0.5)
    config.train.steps = config_dict.placeholder(int)
    config.data.source = config_dict.required_placeholder(str)
    values = {"optimizer.learning_rate": "0.1", "train.steps": "7", "data.source": Path("12"), "seed": np.int64(3)}
    flat = flatten(override(config, values))
    assert [flat[key] for key in (*values, "optimizer.ema")] == [0.1, 7, "12", 3, 0.5]
    assert flatten(unflatten(json.loads(json.dumps(flat)))) == flat
    with pytest.raises(UserError, match=r"data\.source has no value"):
        check_placeholders(override(config, {"train.steps": 7}))


@pytest.mark.parametrize("config", [preset(), unflatten(flatten(preset()))], ids=["preset", "stored"])
def test_a_flexible_key_takes_each_of_its_types(config):
    for text, value in ("auto", "auto"), ("512", 512), ("360,640", (360, 640)), ("auto", "auto"):
        config = override(config, {"data.image_size": text})
        assert config.data.image_size == value
    for value in 512, (360, 640), "auto":
        config.data.image_size = value
    with pytest.raises(UserError, match="takes auto or a whole number or a list"):
        override(config, {"data.image_size": "big"})


def test_a_config_imports_a_file_beside_it_and_a_mistake_gives_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "lab_defaults.py").write_text(
        "from ssod_jax import preset\ndef base(key):\n    config = preset()\n    config[key] = 9\n    return config"
    )
    path = tmp_path / "mine.py"
    path.write_text("def get_config():\n    from lab_defaults import base\n    return base('seed')")
    assert load_config(path).seed == 9
    for text, message in (
        ("import lab_defaults\nget_config = lambda: lab_defaults.base('sed')", "lab_defaults.py, line 4: KeyError"),
        ("\n\n1 / 0", "mine.py, line 3: ZeroDivisionError"),
        ("\ndef get_config(:", "mine.py, line 2: SyntaxError"),
        ("def get_config(): pass", "must return the config"),
    ):
        path.write_text(text)
        with pytest.raises(UserError, match=re.escape(message)):
            load_config(path)
