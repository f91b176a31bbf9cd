from dataclasses import dataclass, replace

import numpy as np
import pytest
from tiny import tiny_config

from ssod_jax.data import samples
from ssod_jax.data.augment import crop as cropped
from ssod_jax.data.augment import fill_boxes
from ssod_jax.data.pipeline import Batches
from ssod_jax.data.samples import BoxSampler
from ssod_jax.detectors.auto import without_data
from ssod_jax.detectors.base import box_settings
from ssod_jax.types import Example


@dataclass
class Pixels:
    array: np.ndarray
    name = "pixels"

    def read(self):
        return self.array


def red_box(name="a"):
    """One red object of class 14 on black, with an ignored strip in its mask."""
    image, mask = np.zeros((90, 120, 3), np.uint8), np.zeros((90, 120), np.uint8)
    image[20:60, 15:65, 0], mask[20:60, 15:65], mask[80:] = 255, 15, 255
    no = np.zeros(1, bool)
    return Example(
        name, Pixels(image), 120, 90, np.float32([[15, 20, 65, 60]]), np.array([14]), no, no, mask=Pixels(mask)
    )


def augmentation(crop="scale", mosaic=0.0, size=96, **data):
    keys = {"augment.crop": crop, "augment.mosaic": mosaic, "augment.zoom": (0.5, 2.0), "augment.aspect": 1.5}
    keys |= {"augment.chain": ("flip", "colour"), "augment.colour": 0.3, "data.image_size": size}
    config = without_data(tiny_config(keys | {f"data.{key}": value for key, value in data.items()}))
    return box_settings(config, ("thing",))["augmentation"]


def view_of(example, augmentation, seed=0):
    return augmentation.view([example], 0, np.ones(15), np.random.default_rng(seed))


@pytest.mark.parametrize("true_mask", [True, False])
@pytest.mark.parametrize(("crop", "mosaic"), [("ssd", 0), ("scale", 0), ("none", 0), ("scale", 1)])
def test_image_boxes_and_mask_move_together(crop, mosaic, true_mask):
    example, seen = red_box() if true_mask else replace(red_box(), mask=None), set()
    chosen = augmentation(crop, mosaic)
    for seed in range(40):
        view = view_of(example, chosen, seed)
        assert set(np.unique(view.mask)) <= {0, 15, 255}
        red = view.image[..., 0].astype(int) - view.image[..., 2] > 110
        assert (red != (view.mask == 15)).mean() < 0.03
        for x0, y0, x1, y1 in view.boxes.round().astype(int):
            assert red[y0 + 1 : y1 - 1, x0 + 1 : x1 - 1].all()
            if not mosaic:
                rows, columns = np.nonzero(red)
                extent = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
                np.testing.assert_allclose(view.boxes[0], extent, atol=1.5)
            seen.add((x0, y0, x1, y1))
    assert len(seen) >= (2 if crop == "none" else 20)


@pytest.mark.parametrize(("resize", "box"), [("stretch", [7.5, 40 / 3, 32.5, 40]), ("fit", [7.5, 10, 32.5, 30])])
def test_without_augmentation_a_view_is_what_prediction_sees(resize, box):
    plain = augmentation(size=60, resize=resize).plain()
    view = view_of(red_box(), plain)
    np.testing.assert_allclose(view.boxes, [box], rtol=1e-6)
    np.testing.assert_array_equal(view.image, plain.takes.prepare(red_box().image.read()))


@pytest.mark.parametrize(("least_visible", "kept"), [(0.0, False), (0.25, True), (0.35, False)])
def test_an_object_whose_centre_is_cut_off_stays_if_enough_of_it_shows(least_visible, kept):
    view = cropped(red_box(), np.array([50.0, 0, 120, 90]), 70, 90, least_visible)  # It shows 15 of 50 columns.
    assert view.boxes.tolist() == [[0, 20, 15, 60]] * kept


@pytest.mark.parametrize("size", [32, 96], ids=["shrunk", "whole"])
def test_samples_are_the_same_whether_pixels_are_kept_or_not(size, monkeypatch):
    noise, reads = np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype=np.uint8), []
    example, drawn = replace(red_box(), image=Pixels(noise)), {}
    monkeypatch.setattr(example.image, "read", lambda: reads.append(samples.CACHE_MB) or noise.copy())
    for megabytes in 0, 1:
        monkeypatch.setattr(samples, "CACHE_MB", megabytes)
        sampler = BoxSampler([example], augmentation(size=size, resize="fit"), (4, 4))
        drawn[megabytes] = [sampler.sample(0, np.random.default_rng(seed)) for seed in range(5)]
    np.testing.assert_equal(drawn[0], drawn[1])
    assert reads == [0] * 5 + [1]


def test_smaller_boxes_are_filled_on_top():
    mask = fill_boxes(np.float32([[1, 1, 2, 2], [0, 0, 3, 3]]), np.array([7, 4]), 4, 3)
    assert mask.tolist() == [[4, 4, 4, 0], [4, 7, 4, 0], [4, 4, 4, 0]]


def test_a_crowded_image_loses_no_object():
    no = np.zeros(150, bool)
    crowded = replace(red_box(), boxes=red_box().boxes.repeat(150, 0), labels=np.full(150, 3), difficult=no, crowd=no)
    sample = BoxSampler([red_box(), crowded], augmentation().plain()).sample(1, np.random.default_rng(0))
    assert (sample["labels"] == 3).sum() == 150


def test_a_batch_depends_only_on_the_seed_and_the_step():
    batches = Batches(BoxSampler([red_box(name) for name in "abcdef"], augmentation(size=32), (4, 4)), 4, seed=0)
    with batches.stream(2, workers=0) as stream:
        assert all((next(stream)["image"] == batches.at(step)["image"]).all() for step in (2, 3))
    halves = [replace(batches, host=host, hosts=2).at(2)["image"] for host in (0, 1)]
    assert (np.concatenate(halves) == batches.at(2)["image"]).all()
    assert (replace(batches, seed=1).at(2)["image"] != batches.at(2)["image"]).any()
    order = [index for step in range(3) for index in batches.indices(step)]
    assert sorted(order[:6]) == sorted(order[6:]) == list(range(6))
    assert order[:6] != order[6:]
