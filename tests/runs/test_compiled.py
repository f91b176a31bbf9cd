import shutil
import subprocess
import sys

import numpy as np
import pytest
from tiny import tiny_config

import ssod_jax
from ssod_jax import Run, UserError
from ssod_jax.registry import ATTENTION, all_built_in
from ssod_jax.runs import compiled
from ssod_jax.runs.packing import pack


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/ssod-jax/predictors"


@pytest.fixture
def image(trained_run):
    return trained_run.training_splits()[0][1].image.read()


def test_the_second_process_finds_the_same_without_flax(trained_run, image, kept):
    expected = trained_run.predictor()(image, threshold=0)
    np.testing.assert_allclose(ssod_jax.load(trained_run.path)(image, threshold=0).scores, expected.scores, atol=1e-6)
    np.save(saved := kept.parent / "image.npy", image)
    script = (
        "import sys, numpy, ssod_jax; ssod_jax.configure_process(); "
        f"print(ssod_jax.load(r'{trained_run.path}')(numpy.load(r'{saved}'), 0).scores[0], 'flax' in sys.modules)"
    )
    score, imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert float(score) == pytest.approx(expected.scores[0], abs=1e-6) and imported == "False"


def test_new_weights_and_new_settings_are_never_answered_from_the_old(trained_run, kept, tmp_path):
    for threshold in (0.25, 0.75):
        pack(trained_run, path := tmp_path / "model.safetensors", threshold=threshold)
        assert ssod_jax.load(path).spec.threshold == threshold
    for limit in range(1, 6):
        assert ssod_jax.load(path, config={"predict.max_detections": limit}).spec.max_detections == limit
    assert len(list(kept.iterdir())) == compiled.KEPT_MODELS


def test_a_damaged_cache_is_made_again_and_a_damaged_run_is_named(trained_run, kept, tmp_path):
    folder = shutil.copytree(trained_run.path, tmp_path / "run")
    ssod_jax.load(folder)
    (weights,) = kept.glob("*/weights")
    weights.write_bytes(weights.read_bytes()[:1000])
    assert ssod_jax.load(folder).spec == Run.open(folder).spec and weights.stat().st_size > 1000
    shutil.rmtree(next(folder.glob("checkpoints/best/*/weights")))
    with pytest.raises(UserError, match="damaged"):
        ssod_jax.load(folder)


def test_a_network_with_a_users_part_is_not_kept():
    ATTENTION.register("mine")(lambda: None)
    assert all_built_in(tiny_config()) and not all_built_in(tiny_config({"model.attention": "mine"}))
