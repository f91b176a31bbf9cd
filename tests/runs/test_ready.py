import json
import shutil
import tomllib
from pathlib import Path

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from safetensors.numpy import load_file
from tiny import tiny_config

import ssod_jax
from ssod_jax import Run, UserError
from ssod_jax.cli import main
from ssod_jax.config import ready
from ssod_jax.config.overrides import load_config, override
from ssod_jax.detectors.auto import resolve
from ssod_jax.nn.backbones.resnet import ResNet
from ssod_jax.runs.packing import pack
from ssod_jax.training.state import _from_run

NAME = "tiny_scenes"


@pytest.fixture
def package(trained_run, tmp_path, monkeypatch):
    """A stand-in for the package's folder, with the tiny run in it, and an empty working folder."""
    monkeypatch.setattr(ready, "FOLDER", tmp_path / "ready")
    pack(trained_run, tmp_path / "ready" / f"{NAME}.safetensors")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "ready"


def test_a_name_predicts_as_its_run_does_from_half_precision(trained_run, package):
    arrays = load_file(package / f"{NAME}.safetensors")
    assert {array.dtype.name for name, array in arrays.items() if name.startswith("params/")} == {"float16"}
    detector, image = ssod_jax.load(NAME), trained_run.training_splits()[0][1].image
    assert detector.spec == trained_run.spec and Run.open(NAME).summary == trained_run.summary
    expected, found = trained_run.predictor()(image, threshold=0), detector(image, threshold=0)
    assert found.names[0] == expected.names[0]
    np.testing.assert_allclose(found.boxes[0], expected.boxes[0], atol=0.5)
    np.testing.assert_allclose(found.scores[:3], expected.scores[:3], atol=0.01)
    with pytest.raises(UserError, match="one set of weights"):
        ssod_jax.load(NAME, "last")
    with pytest.raises(UserError, match=NAME):
        ssod_jax.load("tiny_scene")


def test_a_path_of_that_name_wins(trained_run, package):
    shutil.copytree(trained_run.path, NAME)
    assert Run.open(NAME).path == Path(NAME).resolve() and load_config(NAME).data.source == "scenes:64"


def test_evaluating_needs_data_and_leaves_the_package_alone(package, capsys):
    for command in (["evaluate", NAME], ["export", NAME, "--int8", "--out=model.onnx"]):
        assert main(command) == 1 and "Give one with --data" in capsys.readouterr().err
    assert main(["evaluate", NAME, "--data=scenes:4", "--split=train", "--no-masks", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["trained_on"] == 4
    assert main(["report", NAME]) == 0
    assert [path.name for path in package.iterdir()] == [f"{NAME}.safetensors"]
    assert sorted(path.name for path in Path().iterdir()) == [f"{NAME}.evaluations", f"{NAME}.html"]


def test_training_starts_from_its_config_and_its_weights(trained_run, package):
    assert load_config(NAME).model == trained_run.config.model and load_config(NAME).data.source == ""
    config = tiny_config({"init_from": NAME, "model.up_width": 8})
    assert resolve(config, trained_run.classes, trained_run.training_splits()[0]).model.up_width == 24
    expected = flatten_dict(trained_run.variables(), sep="/")
    for name, array in _from_run(trained_run.detector, NAME, expected).items():
        np.testing.assert_allclose(array, expected[name], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("stages", [4, 5])
def test_only_a_wholly_frozen_backbone_is_left_out_and_no_path_stays(trained_run, tmp_path, monkeypatch, stages):
    variables = jax.device_get(trained_run.variables())
    published = {collection: arrays["backbone"] for collection, arrays in variables.items()}
    monkeypatch.setattr(ResNet, "load", lambda *_: published)
    monkeypatch.setattr(ResNet, "published_weights", lambda _: {"auto": "someone/resnet10"})
    paths = {key: str(tmp_path / "a.safetensors") for key in ("model.weights", "init_from", "data.source")}
    config = override(trained_run.config, paths | {"model.frozen_stages": stages})
    pack(Run(trained_run.path, config, trained_run.classes), target := tmp_path / "packed.safetensors", threshold=0.25)
    assert any("backbone" in name for name in load_file(target)) == (stages < 5)
    assert str(tmp_path).encode() not in target.read_bytes()
    restored, spec = Run.open(target).restore()
    assert spec.threshold == 0.25
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-6), restored, variables)


def test_a_damaged_file_is_named(package):
    (path := package / f"{NAME}.safetensors").write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match=f"{NAME}.safetensors is damaged"):
        ssod_jax.load(NAME)


def test_wheels_take_the_files():
    settings = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    patterns = settings["tool"]["setuptools"]["package-data"]["ssod_jax"]
    assert any((ready.FOLDER / f"any{ready.SUFFIX}").match(f"ssod_jax/{pattern}") for pattern in patterns)
