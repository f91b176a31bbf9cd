"""What the labels decide, as rules that hold however the constants are tuned."""

import numpy as np
import pytest

from ssod_jax import preset
from ssod_jax.config.limits import AUTO
from ssod_jax.config.overrides import flatten, override
from ssod_jax.data.augment import View
from ssod_jax.data.sizes import ObjectSizes
from ssod_jax.detectors import build_detector
from ssod_jax.detectors.auto import WITHOUT_DATA, chosen_from_data, resolve
from ssod_jax.types import Example

OPEN = override(preset("ssod_small"), dict.fromkeys(WITHOUT_DATA, AUTO))


def frame(width, height, *sides):
    """With a square of each side, labelled by the rank of its size. It has no pixels."""
    boxes, no = np.float32([[0, 0, side, side] for side in sides]), np.zeros(len(sides), bool)
    return Example("", None, width, height, boxes, np.unique(sides, return_inverse=True)[1], no, no)


def chosen(examples, classes=("thing",)):
    return chosen_from_data(OPEN, classes, examples)


@pytest.mark.parametrize(("width", "height"), [(1920, 1080), (600, 1800), (500, 500)])
def test_the_input_has_the_images_shape(width, height):
    rows, columns = chosen([frame(width, height, 200)] * 40 + [frame(height, width, 200)])["data.image_size"]
    assert columns / rows == pytest.approx(width / height, rel=0.15)


def test_small_objects_in_large_frames_keep_their_pixels_and_train_on_crops():
    large, small = (chosen([frame(3840, 2160, side)] * 20) for side in (900, 12))
    assert large["data.image_size"][1] < 1000 and chosen([frame(640, 640, 300)] * 20)["data.crop_size"] == 0
    assert small["data.image_size"][1] == 3840 and 0 < small["data.crop_size"] <= 1024


def test_a_class_of_small_objects_counts_among_many_large_ones():
    mixed = chosen([frame(2000, 2000, 400, 400, 400, 400, 20)] * 20, ("small", "large"))
    assert mixed["data.image_size"][0] * 20 / 2000 >= 12


def test_the_limits_are_above_the_most_crowded_image():
    limits = chosen([frame(640, 480, 30)] * 20 + [frame(640, 480, *[30] * 450)])
    assert min(limits["predict.max_detections"], limits["predict.candidates"]) > 450


def test_a_given_value_stays_and_a_continued_run_keeps_its_choices():
    config = override(OPEN, {"data.image_size": 200})
    first = resolve(config, ("thing",), [frame(640, 480, *[30] * 450)])
    assert first.data.image_size == 200 and first.predict.max_detections > 450
    assert flatten(resolve(config, ("thing",), [frame(640, 480, 30)], flatten(first))) == flatten(first)


@pytest.mark.parametrize(
    "classes", [("turn left", "turn right"), ("keepLeft", "stop"), ("hand_L", "hand_R"), ("b", "d"), ("左折", "右折")]
)
def test_classes_that_a_mirror_would_swap_are_not_mirrored(classes):
    assert chosen([frame(640, 480, 30)], classes)["augment.flip"] is False


def test_the_default_augmentation_mirrors_only_what_it_may():
    def mirrored(classes):
        examples = [frame(640, 480, 30)]
        chain = build_detector(resolve(preset(), classes, examples), classes).augmentation.chain
        view = start = View(np.zeros((8, 8, 3), np.uint8), np.float32([[0, 0, 2, 2]]), np.zeros(1), np.zeros((8, 8)))
        rng, moved = np.random.default_rng(0), False
        for operation in chain * 20:
            view = operation(view, rng)
            moved |= (view.boxes != start.boxes).any()
        return moved

    assert mirrored(("car", "person")) and not mirrored(("turn left", "turn right"))


def test_a_class_too_small_for_the_input_is_named_with_its_cure():
    def warnings(size):
        examples, classes = [frame(1920, 1080, 12, 200)] * 20, ("ball", "player")
        detector = build_detector(resolve(override(OPEN, {"data.image_size": size}), classes, examples), classes)
        return ObjectSizes(examples, classes, detector.spec, detector.matchable).warnings()

    (warning,) = warnings(320)
    assert "0% of the class 'ball'" in warning and "2 px" in warning and "data.image_size=auto" in warning
    assert not warnings(AUTO)
