from dataclasses import dataclass, replace

import numpy as np
import pytest

from ssod_jax.data.augment import Augmentation, fill_boxes, plain_view
from ssod_jax.data.pipeline import Batches
from ssod_jax.detectors.ssod.samples import SsodSampler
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


def augmentation(crop="scale", mosaic=0.0):
    return Augmentation(crop, zoom=(0.5, 2.0), aspect=1.5, flip=True, colour=0.3, mosaic=mosaic)


@pytest.mark.parametrize("true_mask", [True, False])
@pytest.mark.parametrize(("crop", "mosaic"), [("ssd", 0), ("scale", 0), ("none", 0), ("scale", 1)])
def test_image_boxes_and_mask_move_together(crop, mosaic, true_mask):
    example, seen = red_box() if true_mask else replace(red_box(), mask=None), set()
    for seed in range(40):
        view = augmentation(crop, mosaic).view([example], 0, 96, np.random.default_rng(seed))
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


def test_without_augmentation_boxes_are_only_scaled():
    np.testing.assert_allclose(plain_view(red_box(), 60).boxes, [[7.5, 40 / 3, 32.5, 40]], rtol=1e-6)


def test_smaller_boxes_are_filled_on_top():
    mask = fill_boxes(np.float32([[1, 1, 2, 2], [0, 0, 3, 3]]), np.array([7, 4]), 4, 3)
    assert mask.tolist() == [[4, 4, 4, 0], [4, 7, 4, 0], [4, 4, 4, 0]]


def test_a_crowded_image_loses_no_object():
    no = np.zeros(150, bool)
    crowded = replace(red_box(), boxes=red_box().boxes.repeat(150, 0), labels=np.full(150, 3), difficult=no, crowd=no)
    sample = SsodSampler([red_box(), crowded], 64, 8, None).sample(1, np.random.default_rng(0))
    assert (sample["labels"] == 3).sum() == 150


def test_a_batch_depends_only_on_the_seed_and_the_step():
    batches = Batches(SsodSampler([red_box(name) for name in "abcdef"], 32, 4, augmentation()), 4, seed=0)
    with batches.stream(2, workers=0) as stream:
        assert all((next(stream)["image"] == batches.at(step)["image"]).all() for step in (2, 3))
    halves = [replace(batches, host=host, hosts=2).at(2)["image"] for host in (0, 1)]
    assert (np.concatenate(halves) == batches.at(2)["image"]).all()
    assert (replace(batches, seed=1).at(2)["image"] != batches.at(2)["image"]).any()
    order = [index for step in range(3) for index in batches.indices(step)]
    assert sorted(order[:6]) == sorted(order[6:]) == list(range(6))
    assert order[:6] != order[6:]
