"""The shipped configs on files in their datasets' formats, and recognition from start to finish."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tiny_a3net import tiny_a3net_config

import ssod_jax
from ssod_jax.config.overrides import load_config, load_module, override
from ssod_jax.detectors import build_detector
from ssod_jax.detectors.a3net.layers import multiplications, parse_layers
from ssod_jax.runs.run import configured_dataset
from ssod_jax.training.checks import check_config

ROOT = Path(__file__).parents[3]


def shipped(name, folder):
    config = override(load_config(ROOT / "configs" / f"a3net_{name}.py"), {"data.source": str(folder)})
    return config, configured_dataset(config)


def first_sample(config, dataset):
    sampler = build_detector(config, dataset.classes).sampler(dataset.split("train"), augment=True)
    return sampler.sample(0, np.random.default_rng(0))


@pytest.mark.parametrize("name", ["mnist", "gtsrb"])
def test_recognition_configs_are_sound(name):
    config = override(load_config(ROOT / "configs" / f"a3net_{name}.py"), {"data.task": "recognition"})
    check_config(config)
    assert build_detector(config, ("a", "b")).spec.metric == "accuracy"


@pytest.mark.parametrize("frames", [".", "images"])
def test_gtsdb_has_four_groups_and_tests_from_frame_600(tmp_path, frames):
    (tmp_path / frames).mkdir(exist_ok=True)
    for number in (0, 599, 600):
        Image.new("RGB", (160, 120), (number % 256, 0, 0)).save(tmp_path / frames / f"{number:05}.ppm")
    rows = [f"00000.ppm;{sign};10;{sign + 39};49;{sign}" for sign in range(43)]
    (tmp_path / "gt.txt").write_text("\n".join([*rows, "00600.ppm;5;5;44;44;14"]))
    config, dataset = shipped("gtsdb", tmp_path)
    assert dataset.classes == ("prohibitory", "danger", "mandatory", "other")
    assert np.bincount(dataset.split("train")[0].labels).tolist() == [12, 15, 8, 8]
    assert (len(dataset.split("train")), len(dataset.split("test"))) == (2, 1)
    assert first_sample(config, dataset)["labels"].min() >= 0


def test_rtsd_keeps_its_thirty_commonest_signs(tmp_path):
    rows = ["filename,x_from,y_from,width,height,sign_class,sign_id"]
    for number in range(2):
        name = f"autosave01_02_2012_09_13_3{number}.jpg"
        Image.new("RGB", (320, 180), (90 * number, 0, 0)).save(tmp_path / name)
        rows += [f"{name},{8 * sign},20,40,38,5_19_{sign},{sign}" for sign in range(3 * number, 33)]
    (tmp_path / "full-gt.csv").write_text("\n".join(rows))
    config, dataset = shipped("rtsd", tmp_path)
    assert set(dataset.classes) == {f"5_19_{sign}" for sign in range(3, 33)}
    assert build_detector(config, dataset.classes).spec.object_sizes == (30, 85)
    assert first_sample(config, dataset)["labels"].min() >= 0


def test_the_kernel_experiment_compares_networks_of_equal_cost():
    experiment = load_module(ROOT / "experiments" / "a3net_kernels.py")
    check_config(experiment.get_config())
    for trial in experiment.sweep():
        layers = parse_layers(trial["recognition.layers"], 32, ("layers", "size"))
        assert multiplications(layers) == pytest.approx(experiment.BUDGET, rel=0.02)
    assert multiplications(parse_layers(((4, 2, 3, 5), (2, 1, 7)), 6, ("", ""))) == 4 * (16 * 3 + 3 * 5) + 20 * 7


def test_the_preset_learns_a_folder_for_each_class_and_stops_early(tmp_path):
    rng = np.random.default_rng(0)

    def stripes(name):
        image = np.tile(128 + 100 * np.sin(np.arange(40) / 2 + rng.uniform(0, 6)), (40, 1)) + rng.normal(0, 9, (40, 40))
        return Image.fromarray((image if name == "upright" else image.T).clip(0, 255).astype(np.uint8))

    for name in ("upright", "level"):
        (tmp_path / "data" / name).mkdir(parents=True)
        for number in range(30):
            stripes(name).save(tmp_path / "data" / name / f"{name}{number}.png")
    schedule = {"train.steps": 400, "train.evaluations": 10, "train.patience": 1}
    run = ssod_jax.train(tiny_a3net_config({"data.source": str(tmp_path / "data")} | schedule), tmp_path / "run")
    assert run.summary["scores"]["accuracy"] == 1
    assert run.summary["step"] < 400
    found = ssod_jax.load(run.path)([stripes("level"), stripes("upright")])
    assert [one.names for one in found] == [["level"], ["upright"]]
