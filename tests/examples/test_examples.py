"""The files of `examples/`, run from another folder. The six small parts share one network, which compiles once."""

import json
import re
import shlex
import signal
from pathlib import Path

import numpy as np
import pytest
from tiny import tiny_config
from unbroken import stored_bits, untimed

import ssod_jax
from ssod_jax.cli import main, parse
from ssod_jax.config.overrides import flatten, load_config, load_module, override
from ssod_jax.data.scenes import scenes_dataset
from ssod_jax.parts import CALLBACKS, DETECTORS, Callback, build_detector
from ssod_jax.training.checks import check_config

EXAMPLES = Path(__file__).parents[2] / "examples"
CHOICES = {
    "channel_attention": ("model.attention", "channel"),
    "plain_backbone": ("model.backbone", "plain"),
    "focal_head": ("model.head", "focal"),
    "cutout": ("augment.chain", ("flip", "colour", "cutout")),
    "lion": ("optimizer.name", "lion"),
    "snapshots": ("train.callbacks", ("snapshots",)),
}
SETTINGS = {
    "backbone.plain.widths": "8,8,16",
    "backbone.plain.depth": "1",
    "attention.channel.dropout": "0.5",
    "augmentation.cutout.holes": "2",
    "optimizer.lion.b2": "0.98",
    "callback.snapshots.count": "1",
}
FAMILY = EXAMPLES / "grid_family.py"
SMALL_FAMILY = {"family.grid.width": 8, "data.image_size": 64, "data.crop_size": 0, "augment.crop": "none"}
SMALL_FAMILY |= {"train.evaluations": 1, "data.val_split": "none", "train.precision": "float32"}


class StopAtStep3(Callback):
    def on_step(self, step, steps):
        if step == 3 and self.armed:
            signal.raise_signal(signal.SIGTERM)

    def on_start(self, run, step):
        self.armed = run.path.name == "stopped"


@pytest.fixture(scope="module")
def configs():
    return {name: load_config(EXAMPLES / f"{name}.py") for name in CHOICES}


@pytest.fixture(scope="module")
def run(configs, tmp_path_factory):
    CALLBACKS.register("stop")(StopAtStep3)
    chosen = dict(CHOICES.values()) | {"train.callbacks": ("snapshots", "stop"), "model.segmentation": "none"}
    config = tiny_config(chosen | SETTINGS | {"optimizer.learning_rate": 2e-3, "train.steps": 6})
    return ssod_jax.train(config, tmp_path_factory.mktemp("examples") / "run")


@pytest.mark.parametrize("name", CHOICES)
def test_each_config_chooses_its_part(configs, name):
    key, value = CHOICES[name]
    assert configs[name][key] == value


@pytest.mark.parametrize("name", [*CHOICES, FAMILY.stem])
def test_the_commands_that_an_example_shows_are_valid(name):
    path = EXAMPLES / f"{name}.py"
    commands = [parse(shlex.split(line)) for line in re.findall(r"^ssod (.*)", path.read_text(), re.MULTILINE)]
    assert {args.config for args in commands} == {f"examples/{name}.py"}
    for args in commands:
        check_config(override(load_config(path), args.overrides))


def test_a_run_stores_and_uses_the_settings_of_its_own_parts(run):
    stored, variables = flatten(run.config), run.variables()
    assert (stored["backbone.plain.widths"], stored["optimizer.lion.b2"]) == ((8, 8, 16), 0.98)
    assert not [key for key in stored if key.startswith(("optimizer.adamw", "head.refined"))]
    assert variables["params"]["backbone"]["Conv_3"]["kernel"].shape == (3, 3, 8, 16)
    assert "train/focal_loss" in run.metrics()[0]
    assert sorted(path.name for path in (run.path / "snapshots").iterdir()) == ["step3_0.jpg", "step6_0.jpg"]


def test_the_chained_augmentation_reaches_the_samples(run):
    def image(holes):
        detector = build_detector(override(run.config, {"augmentation.cutout.holes": holes}), run.classes)
        return detector.sampler(scenes_dataset(8).split("train"), augment=True).sample(0, np.random.default_rng(0))

    assert 0 < (image(0)["image"] != image(1)["image"]).any(axis=-1).sum() <= 6 * 6


def test_a_run_with_dropout_and_lion_resumes_with_the_same_bits(run, tmp_path):
    with pytest.raises(KeyboardInterrupt, match="step 3"):
        ssod_jax.train(run.config, tmp_path / "stopped")
    resumed = ssod_jax.train(run.config, tmp_path / "stopped")
    assert stored_bits(resumed) == stored_bits(run)
    assert untimed(resumed.metrics()) == untimed(run.metrics())


def test_its_export_needs_none_of_the_parts(run, tmp_path):
    assert main(["export", str(run.path), f"--out={tmp_path}/model.onnx"]) == 0
    image = scenes_dataset(8).split("val")[0].image
    exported, original = (ssod_jax.load(model)(image, threshold=0) for model in (tmp_path / "model.onnx", run.path))
    np.testing.assert_allclose(exported.scores[:5], original.scores[:5], atol=1e-4)
    assert len(original) >= 5


def test_a_family_learns_and_its_run_asks_for_its_plugin(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = [f"--config.{key}={value}" for key, value in (SMALL_FAMILY | {"train.steps": 120}).items()]
    assert main(["train", f"--config={FAMILY}", "--data=scenes:8", "--workdir=run", *flags]) == 0
    del DETECTORS.factories["grid"]
    evaluate = ["evaluate", "run", "--split=train", "--json"]
    capsys.readouterr()
    assert main(evaluate) == 1
    message = capsys.readouterr().err
    assert "'grid'" in message and "--plugin" in message
    assert main([*evaluate, f"--plugin={FAMILY}"]) == 0
    assert json.loads(capsys.readouterr().out)["voc12_map"] > 0.5


def test_a_loop_of_ones_own_learns(capsys):
    config = override(load_config(FAMILY), SMALL_FAMILY)
    scores = load_module(EXAMPLES / "own_loop.py").train(config, "scenes:8", 101)
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert losses[-1] < losses[0] / 2 and 0 <= scores["coco_ap"] <= 1
