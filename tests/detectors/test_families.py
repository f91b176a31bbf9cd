"""What every detector family, and each of SSOD's heads, must do through the real entry points."""

import json

import numpy as np
import pytest
from tiny import tiny_config
from tiny_a3net import tiny_a3net_config

import ssod_jax
from ssod_jax.cli import main
from ssod_jax.config.overrides import override
from ssod_jax.registry import DETECTORS

OVERFIT = {"data.source": "scenes:8", "data.val_split": "none", "train.log_every": 50}
PLAIN = {"augment.crop": "none", "augment.flip": False, "augment.colour": 0, "train.steps": 250}
CONFIGS = {
    # At 64 pixels, the smallest shapes fall between the cells' centres.
    "ssod-refined": tiny_config(OVERFIT | PLAIN | {"data.image_size": 96}),
    "ssod-multibox": tiny_config(OVERFIT | PLAIN | {"model.down_repeats": (1,)}, base="ssod_paper"),
    "a3net": override(tiny_a3net_config(), OVERFIT),
}


@pytest.fixture(scope="module", params=CONFIGS)
def run(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:  # Over hundreds of steps, optimised code repays its compiling.
        patch.setattr("ssod_jax.backend.compiling._compiler_options", lambda: {"xla_backend_optimization_level": 1})
        return ssod_jax.train(CONFIGS[request.param], tmp_path_factory.mktemp("family") / "run")


def training_score(model, capsys):
    assert main(["evaluate", str(model), "--data=scenes:8", "--split=train", "--no-masks", "--json"]) == 0
    return json.loads(capsys.readouterr().out)["voc12_map"]


def test_every_family_is_covered():
    built_in = {name for name, build in DETECTORS.factories.items() if build.__module__.startswith("ssod_jax.")}
    assert {config.detector for config in CONFIGS.values()} == built_in


def test_it_overfits_a_few_images(run, capsys):
    assert training_score(run.path, capsys) > 0.9


def test_it_resumes_and_reloads_to_the_same_detections(run):
    image = run.dataset().split("train")[0].image
    before = run.predictor()(image, threshold=0)
    (run.path / "summary.json").unlink()  # As if killed just after its last save.
    assert ssod_jax.train(run.config, run.path).finished
    after = ssod_jax.load(run.path)(image, threshold=0)
    assert len(before)
    for field in ("boxes", "scores", "labels"):
        np.testing.assert_array_equal(getattr(after, field), getattr(before, field))


def test_its_export_scores_the_same(run, tmp_path, capsys):
    assert main(["export", str(run.path), f"--out={tmp_path}/model.onnx"]) == 0
    capsys.readouterr()
    assert training_score(tmp_path / "model.onnx", capsys) == pytest.approx(training_score(run.path, capsys), abs=5e-4)
