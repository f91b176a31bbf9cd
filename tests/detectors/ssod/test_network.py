import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from tiny import tiny_config

from ssod_jax import preset
from ssod_jax.detectors import build_detector
from ssod_jax.detectors.ssod.heads.multibox import anchor_boxes
from ssod_jax.detectors.ssod.segmentation import Segmentation
from ssod_jax.detectors.variables import abstract_variables
from ssod_jax.nn.kernels.compute import PORTABLE
from ssod_jax.registry import ATTENTION


def traced(config, classes=20):
    """The detector, its variables' shapes, and those of its outputs and of every module's."""
    detector = build_detector(config, [str(number) for number in range(classes)])
    variables, images = abstract_variables(detector), jax.ShapeDtypeStruct((1, *detector.spec.input.shape), np.uint8)
    outputs, state = jax.eval_shape(
        lambda *a: detector.module.apply(*a, False, capture_intermediates=True), variables, images
    )
    return detector, flatten_dict(variables["params"], sep="/"), outputs, state["intermediates"]


def test_the_paper_preset_has_the_shapes_of_table_1():
    _, parameters, outputs, inner = traced(preset("ssod_paper"))
    assert inner["backbone"]["__call__"][0][-1].shape[1:] == (10, 10, 2048)
    blocks = {
        name: jax.tree.leaves(b["__call__"])[0].shape[1:] for name, b in inner["hourglass"].items() if "block" in name
    }
    assert blocks == {
        **{f"block1_{repeat}": (5, 5, 1024) for repeat in range(2)},
        **{f"block2_{repeat}": (3, 3, 1024) for repeat in range(4)},
        **{f"block{number}": (side, side, 512) for number, side in enumerate((3, 5, 10, 19, 38), 3)},
    }
    for block in blocks:
        assert [parameters[f"hourglass/{block}/layer{n}/conv/kernel"].shape[0] for n in (1, 2, 3)] == [1, 3, 1]
    assert outputs.head.logits.shape == (1, len(anchor_boxes(outputs.grid)), 21) == (1, 11634, 21)
    assert outputs.mask.shape == (1, 38, 38, 21)
    assert round(sum(array.size for array in parameters.values()) / 1e6) == 118


@pytest.mark.parametrize("name", ["attention", "segmentation"])
def test_each_ablation_switch_removes_what_it_names_and_nothing_else(name):
    whole = traced(tiny_config())[1]
    detector, parameters, outputs, _ = traced(tiny_config({f"model.{name}": "none"}))
    assert parameters == {key: array for key, array in whole.items() if name not in key} != whole
    batch = {"boxes": np.zeros((1, 1, 4)), "labels": np.zeros((1, 1), int), "mask": np.zeros((1, 8, 8), int)}
    assert ("segmentation_loss" in jax.eval_shape(detector.loss, outputs, batch)) == (name != "segmentation")
    assert bool(outputs.attention) == (name != "attention")


def test_untrained_masks_are_mostly_background():
    branch = Segmentation(20, 8, ATTENTION.chosen(tiny_config()), PORTABLE)
    levels = [np.random.default_rng(0).normal(size=(2, 8, 8, 4))]
    logits, _ = branch.init_with_output(jax.random.key(0), levels, True)
    assert 0.5 < jax.nn.softmax(logits)[..., 0].mean() < 0.97


@pytest.mark.parametrize("size", [33, (100, 321)])
def test_the_grid_fits_any_image_size(size):
    _, _, outputs, _ = traced(tiny_config({"data.image_size": size, "model.head": "aligned"}))
    assert outputs.head.offsets.shape[1] == len(outputs.grid.points)
    assert outputs.mask.shape[1:3] == outputs.grid.shapes[0]
