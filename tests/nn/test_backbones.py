"""The imported backbones against ones written in NumPy straight from a timm-style file."""

import json

import jax
import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file, save_file
from tiny import tiny_config

from ssod_jax import UserError, preset
from ssod_jax.config.overrides import override
from ssod_jax.data.scenes import scenes_dataset
from ssod_jax.detectors import build_detector
from ssod_jax.detectors.auto import resolve
from ssod_jax.nn.backbones.mobilenet import MobileNet
from ssod_jax.nn.backbones.resnet import ResNet
from ssod_jax.nn.kernels.compute import Compute
from ssod_jax.training.state import starting_variables

CPU = Compute(matmul=True)


def standardised(image):
    return ((image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)


def assert_features(backbone, path, image, expected):
    pixels = standardised(image).transpose(1, 2, 0).astype(np.float32)
    found = jax.jit(backbone.apply, static_argnums=2)(backbone.load(path), pixels[None], False)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours[0], theirs, atol=1e-4 * np.abs(theirs).max())


class Reference:
    """Channels first, in float64. It makes up each array that it needs and was not given."""

    def __init__(self, arrays=None):
        self.arrays = dict(arrays or {"fc.weight": np.zeros((3, 3)), "bn1.num_batches_tracked": np.zeros(1)})
        self.rng = np.random.default_rng(0)

    def conv(self, name, x, features, size, stride=1):
        weight = self.rng.normal(0, (len(x) * size**2) ** -0.5, (features, len(x), size, size))
        weight = self.arrays.setdefault(f"{name}.weight", weight)
        return np.einsum("chwij,fcij->fhw", self.windows(x, size, stride, 0), weight, optimize=True)

    def windows(self, x, size, stride, fill):
        padded = np.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2], constant_values=fill)
        return sliding_window_view(padded, (size, size), axis=(1, 2))[:, ::stride, ::stride]

    def norm(self, name, x):
        (scale, variance), (bias, mean) = self.rng.uniform(0.5, 1.2, (2, len(x))), self.rng.normal(0, 0.2, (2, len(x)))
        named = {"weight": scale, "bias": bias, "running_mean": mean, "running_var": variance}
        scale, bias, mean, variance = (self.arrays.setdefault(f"{name}.{key}", named[key]) for key in named)
        return ((x.T - mean) / np.sqrt(variance + 1e-5) * scale + bias).T

    def block(self, name, x, layers):
        y = x
        for number, layer in enumerate(layers, 1):
            y = self.norm(f"{name}.bn{number}", self.conv(f"{name}.conv{number}", y, *layer))
            y = y if number == len(layers) else y.clip(0)
        if x.shape != y.shape:
            stride = max(layer[2] for layer in layers)
            x = self.norm(f"{name}.downsample.1", self.conv(f"{name}.downsample.0", x, len(y), 1, stride))
        return (x + y).clip(0)

    def __call__(self, image, blocks, deep):
        x = standardised(image)
        x = self.windows(self.norm("bn1", self.conv("conv1", x, 8, 7, 2)).clip(0), 3, 2, -np.inf).max(axis=(3, 4))
        for stage, (count, width) in enumerate(zip(blocks, (8, 16, 32, 64), strict=True), 1):
            for block in range(count):
                stride = 2 if stage > 1 and block == 0 else 1
                layers = [(width, 3, stride), (width, 3, 1)]
                if deep:
                    layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
                x = self.block(f"layer{stage}.{block}", x, layers)
            yield x.transpose(1, 2, 0)

    def depthwise(self, name, x, size, stride=1):
        weight = self.arrays[f"{name}.conv.weight"] = self.rng.normal(0, 1 / size, (len(x), 1, size, size))
        return self.norm(f"{name}.bn", np.einsum("chwij,cij->chw", self.windows(x, size, stride, 0), weight[:, 0]))

    def inverted(self, name, x, features, expansion, start, middle, stride=1):
        y = self.depthwise(f"{name}.dw_start", x, start) if start else x
        y = self.norm(f"{name}.pw_exp.bn", self.conv(f"{name}.pw_exp.conv", y, expansion * len(x), 1)).clip(0)
        y = self.depthwise(f"{name}.dw_mid", y, middle, stride).clip(0) if middle else y
        y = self.norm(f"{name}.pw_proj.bn", self.conv(f"{name}.pw_proj.conv", y, features, 1))
        return x + y if x.shape == y.shape else y

    def mobilenet(self, image):
        """At an eighth of the width."""

        def plain(block, x, *layer):
            return self.norm(f"blocks.{block}.bn1", self.conv(f"blocks.{block}.conv", x, *layer)).clip(0)

        x = self.norm("bn1", self.conv("conv_stem", standardised(image), 4, 3, 2)).clip(0)
        finest = plain("0.1", plain("0.0", x, 4, 3, 2), 4, 1)
        x = fine = plain("1.1", plain("1.0", finest, 12, 3, 2), 8, 1)
        for block, shape in enumerate([(3, 5, 5, 2), (2, 0, 3), (2, 0, 3), (2, 0, 3), (2, 0, 3), (4, 3, 0)]):
            x = middle = self.inverted(f"blocks.2.{block}", x, 12, *shape)
        for block, shape in enumerate([(6, 3, 3, 2), (4, 5, 5), (4, 0, 5), (3, 0, 5), (4, 0, 3), (4, 0, 3)]):
            x = self.inverted(f"blocks.3.{block}", x, 16, *shape)
        return [level.transpose(1, 2, 0) for level in (finest, fine, middle, plain("4.0", x, 120, 1))]

    def save(self, path):
        save_file({name: array.astype(np.float32) for name, array in self.arrays.items()}, path)
        return str(path)


def test_naming_a_backbone_gives_the_maps_of_its_published_weights():
    """The file is downloaded."""
    detector = build_detector(override(preset("ssod_small"), {"model.backbone": "resnet18"}), ["cat"], CPU)
    assert detector.weights == "timm/resnet18.a1_in1k"
    published = load_file(hf_hub_download(detector.weights, "model.safetensors"))
    image, reference = scenes_dataset(8).split("train")[0].image.read()[::3, ::3][:75, :60], Reference(published)
    expected = list(reference(image, (2,) * 4, False))
    assert reference.arrays.keys() == published.keys() and expected[-1].shape[-1] == 512
    assert_features(detector.module.backbone, detector.weights, image, expected)


def test_imported_weights_give_the_reference_features(tmp_path):
    image, reference = np.random.default_rng(1).integers(0, 256, (75, 60, 3), np.uint8), Reference()
    expected, backbone = list(reference(image, (3, 4, 6, 3), True)), ResNet(variant="resnet50", compute=CPU, width=8)
    assert_features(backbone, reference.save(tmp_path / "w"), image, expected)


def test_imported_weights_give_the_reference_mobilenet_features(tmp_path):
    image, reference = np.random.default_rng(1).integers(0, 256, (75, 60, 3), np.uint8), Reference()
    expected, backbone = reference.mobilenet(image), MobileNet(compute=CPU, width=8)
    assert_features(backbone, reference.save(tmp_path / "w"), image, expected)


def test_weights_of_another_family_are_refused(tmp_path):
    reference = Reference()
    list(reference(np.zeros((32, 32, 3)), (2,) * 4, False))
    config = tiny_config({"model.backbone": "mobilenetv4_small", "model.weights": reference.save(tmp_path / "w")})
    with pytest.raises(UserError, match=r"does not fit the model.*model.backbone"):
        starting_variables(build_detector(config, ["cat"]), config)


def test_weights_of_another_resnet_are_refused(tmp_path):
    reference = Reference()
    list(reference(np.zeros((32, 32, 3)), (2,) * 4, False))
    config = tiny_config({"model.weights": reference.save(tmp_path / "resnet18.safetensors")})
    with pytest.raises(UserError, match=r"stage1_1.* is not in this model"):
        starting_variables(build_detector(config, ["cat"]), config)


def resnet10_file(folder, extra=(), architecture="resnet10", **stated):
    """A tiny config that starts from a file with timm's `config.json` beside it."""
    reference = Reference()
    list(reference(np.zeros((32, 32, 3)), (1,) * 4, False))
    reference.arrays |= dict.fromkeys(extra, np.zeros((2, 8, 1, 1)))
    (folder / "config.json").write_text(json.dumps({"architecture": architecture, "pretrained_cfg": stated}))
    return tiny_config({"model.weights": reference.save(folder / "model.safetensors")})


@pytest.mark.parametrize(
    ("differing", "message"),
    [({"extra": ["layer1.0.se.fc1.weight"]}, "it has layer1.0.se"), ({"architecture": "resnetblur10"}, "resnetblur10")],
)
def test_weights_that_hold_every_array_of_ours_but_are_another_network_are_refused(tmp_path, differing, message):
    with pytest.raises(UserError, match=message):
        build_detector(resnet10_file(tmp_path, **differing), ["cat"]).pretrained()


def test_the_weights_own_mean_and_deviation_are_used(tmp_path):
    scenes = scenes_dataset(8)
    config = resnet10_file(tmp_path, mean=[0.5, 0.5, 0.0], std=[0.5, 0.25, 1.0])
    network = build_detector(resolve(config, scenes.classes, scenes.split("train")), scenes.classes).module
    np.testing.assert_allclose(network.standardised(np.uint8([255, 0, 51])), [1, -2, 0.2], rtol=1e-6)


def test_a_failed_download_says_what_to_do(monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(UserError, match=r"Could not download.*FILE.safetensors.*weights=none"):
        ResNet(variant="resnet18").load("nobody/nothing")
