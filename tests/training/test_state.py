"""What a run starts from, what it keeps frozen, and what a stored run must hold to open."""

import shutil

import jax
import numpy as np
import pytest
from tiny import tiny_config

from ssod_jax import UserError, preset
from ssod_jax.cli import main
from ssod_jax.config.limits import AUTO
from ssod_jax.config.overrides import flatten, override
from ssod_jax.data.scenes import scenes_dataset
from ssod_jax.detectors import build_detector
from ssod_jax.detectors.auto import resolve
from ssod_jax.nn.kernels.compute import for_platform
from ssod_jax.runs.checkpoints import Checkpoints
from ssod_jax.runs.run import Run
from ssod_jax.training import state as states
from ssod_jax.training.state import flat, nested, starting_variables
from ssod_jax.training.trainer import Trainer

SCENES = scenes_dataset(8)


def trainer_for(config, classes, examples):
    config = resolve(config, classes, examples)
    return Trainer(config, build_detector(config, classes, for_platform("float32", training=True)), examples)


def started(overrides=None, classes=SCENES.classes):
    trainer = trainer_for(tiny_config(overrides), classes, SCENES.split("train"))
    trainer.begin()
    return trainer


def weights_of(trainer):
    return jax.tree.map(np.array, flat(trainer.state.weights))


def changed(before, after):
    return {name for name in before if not np.array_equal(before[name], after[name])}


def test_a_batch_without_objects_teaches_background():
    trainer = started()
    batch = trainer.batches.at(0)
    batch["boxes"][:], batch["labels"][:], batch["mask"][:] = 0, -1, 0
    metrics = trainer.step(batch, 1e-3)
    assert metrics["class_loss"] > 0 and metrics["box_loss"] == 0 and 0 < metrics["gradient_norm"] < np.inf


def test_another_seed_gives_other_weights_order_and_augmentation():
    first, again, second = started(), started(), started({"seed": 1})
    assert not changed(weights_of(first), weights_of(again))
    assert {name for name in weights_of(first) if "conv/kernel" in name} <= changed(
        weights_of(first), weights_of(second)
    )
    assert first.image_ids(0) + first.image_ids(1) != second.image_ids(0) + second.image_ids(1)
    one_image = [
        trainer_for(tiny_config({"seed": seed}), SCENES.classes, SCENES.split("train")[:1]) for seed in (0, 0, 1)
    ]
    pixels = [trainer.batches.at(0)["image"].tobytes() for trainer in one_image]
    assert pixels[0] == pixels[1] != pixels[2]


@pytest.mark.parametrize("classes", [("a", "b", "c"), ("a", "b", "c", "d"), SCENES.classes])
def test_fine_tuning_resets_and_lists_the_class_outputs_alone(trained_run, classes, monkeypatch):
    said, config = [], tiny_config({"init_from": str(trained_run.path)})
    monkeypatch.setattr(states.log, "info", lambda text, *values: said.append(text % values))
    start = flat(starting_variables(build_detector(config, classes), config))
    reset = changed(start, flat(trained_run.variables()))
    assert all("/classes" in name and name in said[0] for name in reset)
    branches = {name.split("/")[1] for name in reset}
    assert branches == (set() if classes == SCENES.classes else {"prediction", "segmentation"})


def test_fine_tuning_takes_the_architecture_of_its_run(trained_run):
    config = override(preset("ssod"), {"init_from": str(trained_run.path), "data.image_size": 64})
    config = resolve(config, SCENES.classes, SCENES.split("train"))
    assert (config.model.backbone, config.model.up_width) == ("resnet10", trained_run.config.model.up_width)
    start = flat(starting_variables(build_detector(config, SCENES.classes), config))
    stored = flat(trained_run.variables())
    assert start.keys() == stored.keys() and not changed(start, stored)


def test_frozen_stages_keep_their_bits(trained_run):
    freezing = {"model.frozen_stages": 4, "model.frozen_norm": False}
    trainer = started(freezing | {"init_from": str(trained_run.path), "optimizer.weight_decay": 0.5})
    before = weights_of(trainer)
    for step in range(5):
        trainer.step(trainer.batches.at(step), 1e-2)
    frozen = {name for name in before if "/backbone/" in name and "/stage4" not in name}
    moved = changed(before, weights_of(trainer))
    assert any(name.startswith("batch_stats") for name in frozen) and not frozen & moved
    assert {name for name in before if "/stage4" in name} <= moved


@pytest.mark.parametrize("damage", ["is missing", "has shape", "is damaged"])
def test_a_checkpoint_that_lacks_an_array_is_an_error(trained_run, tmp_path, damage):
    shutil.copy(trained_run.path / "run.json", tmp_path)
    table = flat(trained_run.variables())
    name, array = table.popitem()
    table |= {"is missing": {}, "has shape": {name: np.append(array, array)}, "is damaged": {name: array}}[damage]
    with Checkpoints(tmp_path) as checkpoints:
        checkpoints.last.save(1, {}, weights=nested(table))
    if damage == "is damaged":
        files = (path for path in tmp_path.glob("checkpoints/**/d/*") if path.is_file())
        max(files, key=lambda path: path.stat().st_size).unlink()
    with pytest.raises(UserError, match=damage):
        Run.open(tmp_path).variables()


def test_a_misspelt_key_suggests_the_right_one(tmp_path, capsys):
    assert main(["train", f"--workdir={tmp_path}", "--config.optimizer.learning_rat=1"]) == 1
    assert "Did you mean 'optimizer.learning_rate'?" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["ssod_small", "a3net"])
def test_every_key_can_be_overridden_with_text(name):
    def another(value):
        if value == AUTO:
            return value
        if isinstance(value, str | tuple):
            return value * 2 or type(value)("x")
        return not value if isinstance(value, bool) else value + 1

    wanted = {key: another(value) for key, value in flatten(preset(name)).items()}
    assert flatten(override(preset(name), {key: str(value) for key, value in wanted.items()})) == wanted
