import jax
import numpy as np

from ssod_jax.detectors.ssod.heads.base import Grid
from ssod_jax.detectors.ssod.heads.sampling import SAMPLES, WIDENING, sample_boxes

GRID = Grid(384, 500, strides=(4,))


def sampled(boxes):
    """From two maps whose features are each cell's own x and y, the second with 1000 added."""
    ramp = GRID.points.reshape(*GRID.shapes[0], 2)
    found = jax.jit(sample_boxes)(np.stack([ramp, ramp + 1000]), np.float32([boxes, boxes]), GRID)
    return np.reshape(found, (2, len(boxes), SAMPLES, SAMPLES, 2))


def test_a_ramp_is_sampled_at_the_right_places_whatever_the_boxs_size():
    boxes = [[31.5, 40, 37, 49], [100, 90, 170, 150], [200, 60, 330, 200], [90, 60, 400, 310]]
    steps = WIDENING * (np.arange(SAMPLES) - SAMPLES // 2) / SAMPLES
    for (x0, y0, x1, y1), first, second in zip(boxes, *sampled(boxes), strict=True):
        places = np.stack(np.meshgrid((x0 + x1) / 2 + steps * (x1 - x0), (y0 + y1) / 2 + steps * (y1 - y0)), axis=-1)
        np.testing.assert_allclose(first, places, atol=1e-2)
        np.testing.assert_allclose(second, places + 1000, atol=1e-2)


def test_outside_the_image_there_is_nothing():
    assert not sampled([[-60, 10, -20, 50], [10, -60, 50, -20], [520, 10, 560, 50], [10, 400, 50, 440]]).any()
