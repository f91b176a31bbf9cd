"""What A3Net is shown in training, and what it is asked to answer."""

import pickle
from dataclasses import dataclass

import jax
import numpy as np
import pytest

from ssod_jax import UserError, preset
from ssod_jax.config.overrides import override
from ssod_jax.detectors import build_detector
from ssod_jax.detectors.a3net.windows import BACKGROUND, IGNORED, Windows
from ssod_jax.types import Example

WINDOWS = Windows(108, 16, (30, 85))


@dataclass
class WhiteBoxes:
    boxes: list
    name: str = "frame"

    def read(self):
        image = np.zeros((400, 500, 3), np.uint8)
        for x0, y0, x1, y1 in self.boxes:
            image[y0:y1, x0:x1] = 255
        return image


def frame(*boxes):
    flags = np.zeros(len(boxes), bool)
    return Example("frame", WhiteBoxes(boxes), 500, 400, np.float32(boxes).reshape(-1, 4), flags + 1, flags, flags)


def detector(name="a3net", **changes):
    return build_detector(override(preset(name), changes), ("a", "b"))


def samples(sampler, count):
    return [sampler.sample(0, np.random.default_rng(seed)) for seed in range(count)]


def decoded(terms):
    return WINDOWS.boxes(terms, np.stack(np.indices(terms.shape[1:3])[::-1], axis=-1))


def targets(side, wanted=True):
    return WINDOWS.targets(
        12, np.array([[139.0, 124]]), np.array([[side, side - 4.0]]), np.array([1]), np.array([wanted])
    )


def test_four_windows_answer_for_an_object_and_decode_to_its_box():
    labels, terms = targets(50)
    assert np.argwhere(labels == 1).tolist() == [[4, 5], [4, 6], [5, 5], [5, 6]]
    assert labels[3, 5] == IGNORED
    assert labels[2, 5] == BACKGROUND
    np.testing.assert_allclose(decoded(terms[None])[0][labels == 1], [[114, 101, 164, 147]] * 4, atol=1e-4)


@pytest.mark.parametrize(
    ("side", "wanted", "answer"),
    [(10, True, BACKGROUND), (24, True, IGNORED), (120, True, IGNORED), (50, False, IGNORED)],
)
def test_objects_out_of_range_or_difficult_are_not_targets(side, wanted, answer):
    labels, _ = targets(side, wanted)
    assert labels[4, 5] == answer
    assert labels.max() < 0


@pytest.mark.parametrize("box", [(200, 100, 240, 132), (100, 60, 400, 300)])
def test_boxes_stay_on_their_objects(box):
    finder = detector(**{"augment.rotation": 0, "augment.light": 0, "augment.flip": True, "augment.backdrop": 0})
    for sample in samples(finder.sampler([frame(box)], augment=True), 5):
        assert (sample["labels"] == 1).all()
        assert abs(sample["terms"]).max() < 0.7
        for image, boxes in zip(sample["image"], decoded(sample["terms"]), strict=True):
            rows, columns = np.nonzero(image[..., 0] > 127)
            drawn = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            np.testing.assert_allclose(boxes.reshape(4, 4), [drawn] * 4, atol=1)


def test_the_papers_patches_are_jittered_by_up_to_the_total_stride():
    drawn = samples(detector("a3net_paper").sampler([frame((200, 100, 240, 140))], augment=True), 200)
    assert {sample["image"].shape for sample in drawn} == {(1, 108, 108, 1)}
    shifts = np.array([32 * sample["terms"][0, 0, 0, :2] for sample in drawn if sample["labels"].item() == 1])
    assert 70 < len(shifts) < 140
    assert -16 <= shifts.min() < -15 and 15 < shifts.max() <= 16


def test_scenes_call_no_object_background_however_they_are_turned():
    finder = detector(**{"augment.light": 0, "augment.rotation": 0, "augment.zoom": 1})
    for sample in samples(finder.sampler([frame((150, 100, 210, 160))], augment=True), 30):
        at_centres = sample["scene_image"][54:-53:16, 54:-53:16, 0]
        on_object = abs(at_centres - np.median(at_centres)) > 127
        middle = np.argwhere(on_object).mean(axis=0).round().astype(int)
        assert sample["scene_labels"][tuple(middle)] != BACKGROUND


def test_a_sample_is_the_same_with_a_warm_cache_a_cold_one_or_none():
    examples = [frame((0, 0, 40, 40), (200, 100, 330, 220))]
    warm = detector().sampler(examples, augment=True)
    first, cold = samples(warm, 3), pickle.loads(pickle.dumps(warm))
    uncached = detector(**{"patches.cache_mb": 0}).sampler(examples, augment=True)
    assert warm.frames.kept and not cold.frames.kept
    for sampler in (warm, cold, uncached):
        np.testing.assert_equal(samples(sampler, 3), first)
    assert not uncached.frames.kept


def test_mining_adds_the_background_that_the_network_likes_most():
    finder = detector(**{"patches.hard_negatives": 1, "patches.scene": 20})
    batch = jax.tree.map(lambda *rows: np.stack(rows), *samples(finder.sampler([frame()], augment=True), 2))
    batch["scene_image"] = np.random.default_rng(0).integers(0, 256, batch["scene_image"].shape, np.uint8)
    batch["scene_labels"][0, 10:12, 10:12] = IGNORED
    outputs = np.full((2, 20, 20, 7), -0.9, np.float32)
    outputs[0, 10:12, 10:12], outputs[1, 3:5, 7:9], outputs[1, 15:17, 0:2], outputs[0, :2, :2] = 1, 0.8, 0.5, 0
    mined = jax.jit(lambda batch: finder.mine(lambda images: outputs, batch))(batch)
    np.testing.assert_array_equal(mined["image"][:, :-1], batch["image"])
    np.testing.assert_array_equal(mined["image"][0, -1], batch["scene_image"][1, 48:172, 112:236])
    np.testing.assert_array_equal(mined["image"][1, -1], batch["scene_image"][1, 240:364, :124])
    assert (np.asarray(mined["labels"]) == BACKGROUND).all()


def test_objects_all_too_small_are_refused():
    with pytest.raises(UserError, match=r"data\.object_sizes.*largest is 9"):
        detector().sampler([frame((0, 0, 9, 9))], augment=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.patch": 110}, "tile a patch of 108 pixels, but model.patch is 110"),
        ({"data.task": "recognition", "data.image_size": 28}, "tile a patch of 32 pixels"),
        ({"model.layers": ((108, 4),)}, "window, stride, width"),
        ({"model.layers": (108, 4, 8)}, "window, stride, width"),
        ({"model.layers": ((4, 8, 4), (14, 1, 4))}, "skip pixels"),
        ({"data.object_sizes": (30, 200)}, "up to model.patch"),
        ({"data.object_sizes": (30,)}, "the least and the most"),
        ({"patches.hard_negatives": 0}, "no background"),
        ({"patches.scene": 1}, "patches.scene must be"),
        ({"predict.false_share": 3.0}, "from 0 to 1"),
    ],
)
def test_a_config_that_cannot_work_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        detector(**changes)
