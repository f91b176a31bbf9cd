"""The ready-trained detectors that are in the package."""

from pathlib import Path

import pytest

import ssod_jax
from ssod_jax.config import ready
from ssod_jax.config.overrides import flatten, load_config

ROOT = Path(__file__).parents[2]
NAMES = ["ssod_dino_voc", "ssod_small_voc"]


def test_they_take_under_fifteen_megabytes():
    assert ready.ready_names() == NAMES and sum(ready.located(name).stat().st_size for name in NAMES) < 15e6


@pytest.mark.parametrize("name", NAMES)
def test_each_was_trained_by_its_config_and_names_no_path(name):
    stored, written = flatten(load_config(name)), flatten(load_config(ROOT / f"configs/{name}.py"))
    recipe = [key for key in stored if key.startswith(("model.", "augment.", "optimizer.", "loss.", "train."))]
    assert [key for key in recipe if written[key] != stored[key] and "auto" not in (written[key], stored[key])] == []
    assert not [value for value in stored.values() if str(value).startswith("/")]


def test_the_small_one_works_offline_and_as_it_did_when_packed(monkeypatch):
    monkeypatch.setattr("ssod_jax.nn.backbones.timm.locate", None)
    detector = ssod_jax.Run.open("ssod_small_voc").predictor()
    found = detector(ROOT / "tests/stored/format1/scene.png", threshold=0)
    assert len(detector.classes) == 20 and found.names[:2] == ["pottedplant", "aeroplane"]
    assert found.scores[:2] == pytest.approx([0.0797, 0.0742], abs=1e-3)
    assert found.boxes[0] == pytest.approx([14.5, 26.7, 317.3, 236.2], abs=0.5)
