import os
import shutil

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file
from tiny import tiny_config

import ssod_jax
from ssod_jax.config.overrides import override
from ssod_jax.detectors import build_detector
from ssod_jax.detectors.auto import resolve
from ssod_jax.errors import UserError
from ssod_jax.runs.run import configured_dataset

WIDTH = 24


def write_weights(path, seed):
    """One block of a DINOv2, under timm's names."""
    layers = {"attn.qkv": (3, 1), "attn.proj": (1, 1), "mlp.fc1": (4, 1), "mlp.fc2": (1, 4)}
    shapes = {f"blocks.0.{name}.weight": (rows * WIDTH, columns * WIDTH) for name, (rows, columns) in layers.items()}
    shapes |= {f"{name}.weight": (WIDTH,) for name in ("blocks.0.norm1", "blocks.0.norm2", "norm")}
    shapes["patch_embed.proj.weight"] = WIDTH, 3, 14, 14
    shapes |= {name.replace("weight", "bias"): shape[:1] for name, shape in shapes.items()}
    shapes |= {"cls_token": (1, 1, WIDTH), "reg_token": (1, 4, WIDTH), "pos_embed": (1, 37 * 37, WIDTH)}
    shapes |= {"blocks.0.ls1.gamma": (WIDTH,), "blocks.0.ls2.gamma": (WIDTH,)}
    rng = np.random.default_rng(seed)
    save_file({name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}, path)
    return str(path)


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    settings = {"model.backbone": "dinov2_small", "model.backbone_width": 4, "backbone.dinov2_small.blocks": (1,)}
    settings |= {"model.head": "aligned", "model.segmentation": "none", "model.attention": "none"}
    settings |= {"data.image_size": 128, "data.crop_size": 64, "data.val_split": "none", "train.steps": 4}
    return tiny_config(settings | {"model.weights": write_weights(tmp_path / "a.safetensors", 0)}, "ssod_dino")


def settled(config):
    dataset = configured_dataset(config)
    return resolve(config, dataset.classes, dataset.split("train")), dataset


def sampler_of(config):
    config, dataset = settled(config)
    return build_detector(config, dataset.classes).sampler(dataset.split("train"), augment=True)


def samples(sampler):
    return [sampler.sample(index, np.random.default_rng(index)) for index in range(len(sampler))]


def test_a_sample_is_the_same_whether_its_features_are_found_made_or_damaged(config):
    sampler = sampler_of(config)
    made = samples(sampler)
    sampler.prepare()
    files = sorted(sampler.store.folder.iterdir())
    assert len(files) == 2 * len(sampler)  # Each image and its mirror image.
    assert 0.9 * sampler.bytes < sum(file.stat().st_size for file in files) < 1.2 * sampler.bytes
    np.testing.assert_equal(samples(sampler_of(config)), made)
    for file in files:
        file.write_bytes(file.read_bytes()[:200])
    np.testing.assert_equal(samples(sampler), made)


def test_features_lie_on_their_own_pixels(config):
    sampler = sampler_of(config)
    views = [(image, sampler.store.features(image)["features"]) for image in sampler.images()]
    corners = set()
    for sample in samples(sampler):
        places = [
            (row, column)
            for image, features in views
            for row, column in np.ndindex(5, 5)
            if np.array_equal(image[16 * row :, 16 * column :][:64, :64], sample["image"])
            and np.array_equal(features[row:, column:][:4, :4], sample["features"])
        ]
        assert places
        corners.add(places[0])
    assert len(corners) > 2


def test_other_weights_get_other_files_and_the_oldest_make_way(config, tmp_path):
    first = sampler_of(config)
    first.prepare()
    old = sorted(first.store.folder.iterdir())
    os.utime(old[0], (0, 0))
    changes = {"model.weights": write_weights(tmp_path / "b.safetensors", 1), "train.store_gb": 1.5e-9 * first.bytes}
    sampler_of(override(config, changes)).prepare()
    left = set(first.store.folder.iterdir())
    assert len(left - set(old)) == len(old) and 0 < len(left & set(old)) <= len(old) / 2 and old[0] not in left


@pytest.mark.parametrize("change", [{"train.store_gb": 1e-6}, {"model.frozen_stages": 4}, {"augment.mosaic": 0.5}])
def test_features_that_cannot_be_stored_are_computed_in_the_step(config, change):
    assert settled(override(config, change))[0].train.features == "live"
    with pytest.raises(UserError, match=r"train\.(features|store_gb)"):
        sampler_of(override(config, change | {"train.features": "stored"})).prepare()


def test_a_run_is_the_same_with_the_store_cleared_and_exports(config, tmp_path):
    run = ssod_jax.train(config, tmp_path / "first")
    assert run.config.train.features == "stored"
    shutil.rmtree(tmp_path / "cache/ssod-jax/features")
    again = ssod_jax.train(config, tmp_path / "again")
    np.testing.assert_equal(*jax.device_get([again.variables(), run.variables()]))
    assert ssod_jax.export(run.path, tmp_path / "model.onnx", int8=True)["difference"]["score"] < 0.05
