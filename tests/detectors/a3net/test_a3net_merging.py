"""Votes, and sliding over frames of any size."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from ssod_jax.boxes import pairwise_iou
from ssod_jax.inference import frames
from ssod_jax.inference.inputs import Slide
from ssod_jax.inference.voting import vote

RULE, SLIDE = (0.6, 3), Slide(44, 16)


def voted(lefts, scores=None, labels=None):
    boxes = np.float32([[left, 0, left + 40, 40] for left in lefts]).reshape(-1, 4)
    return vote(boxes, np.float32(scores or [1] * len(lefts)), np.array(labels or [0] * len(lefts), int), *RULE)


def test_three_agreeing_boxes_are_averaged_and_two_are_dropped():
    boxes, scores, labels = voted([0, 2, 7, 200, 201], labels=[1] * 5)
    assert (boxes.tolist(), scores.tolist(), labels.tolist()) == ([[3, 0, 43, 40]], [0.75], [1])


@pytest.mark.parametrize(("lefts", "labels"), [([], None), ([0, 0, 11], None), ([0, 0, 0], [0, 0, 1])])
def test_no_group_without_enough_overlapping_boxes_of_one_class(lefts, labels):
    assert [array.shape for array in voted(lefts, labels=labels)] == [(0, 4), (0,), (0,)]


def test_one_sure_window_ranks_below_three_fairly_sure_ones():
    boxes, scores, _ = voted([0, 0, 0, 90, 90, 90, 90], [1, 0.25, 0.25, 0.8, 0.7, 0.6, 0.2])
    assert boxes[:, 0] == pytest.approx([90, 0])
    assert scores == pytest.approx([0.575, 0.375])


def test_an_object_is_found_once_and_its_neighbour_too():
    boxes, _, _ = voted([0, 0, 0, 15, 15, 15, 40, 40, 40], [0.9] * 3 + [0.8] * 3 + [0.7] * 3)
    assert boxes[:, 0] == pytest.approx([0, 40])


def test_the_sorted_search_misses_no_neighbour():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 60, (400, 2))
    boxes, scores = np.hstack([corners, corners + rng.uniform(20, 60, (400, 2))]), rng.random(400)
    overlaps, unused, expected = pairwise_iou(boxes, boxes), np.ones(400, bool), []
    for leader in np.argsort(-scores):
        if unused[leader] and (group := (overlaps[leader] > 0.6) & unused).sum() >= 3:
            unused &= overlaps[leader] <= 0.3
            expected.append(np.sort(scores[group])[-4:].sum() / 4)
    assert vote(boxes, scores, np.zeros(400, int), *RULE)[1] == pytest.approx(sorted(expected, reverse=True))


def window_sums(images):
    """A stand-in network: each window's own square, scored by the sum of its pixels."""
    windows = sliding_window_view(images[0, ..., 0], (44, 44))[::16, ::16]
    top, left = 16 * np.indices(windows.shape[:2])
    boxes = np.stack([left, top, left + 44, top + 44], axis=-1)
    return {"boxes": boxes.reshape(1, -1, 4), "scores": windows.sum(axis=(2, 3)).reshape(1, -1, 1)}


@pytest.mark.parametrize("shape", [(1, 1), (20, 33), (256, 256), (257, 700), (1080, 1920), (1500, 9)])
def test_tiles_give_what_one_pass_over_the_frame_would(shape):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 1), np.uint8)
    whole = window_sums(np.pad(pixels, [*[(14, 14 + -side % 16) for side in shape], (0, 0)], mode="edge")[None])
    found = frames.candidates(window_sums, pixels, SLIDE)
    np.testing.assert_array_equal(found["scores"], whole["scores"][0])
    np.testing.assert_array_equal(found["boxes"], whole["boxes"][0] - 14)


def test_few_shapes_reach_the_network_and_work_is_linear_in_pixels():
    shapes = []

    def forward(images):
        shapes.append(images.shape)
        count = np.prod([(side - 44) // 16 + 1 for side in images.shape[1:3]])
        return {"boxes": np.zeros((1, count, 4)), "scores": np.zeros((1, count, 1))}

    def pixels_sent(height, width):
        before = len(shapes)
        frames.candidates(forward, np.zeros((height, width, 1), np.uint8), SLIDE)
        return sum(np.prod(shape) for shape in shapes[before:])

    assert pixels_sent(4320, 7680) <= 16 * pixels_sent(1080, 1920) <= 1.15 * 4320 * 7680
    for height, width in np.random.default_rng(0).integers(1, 2000, (40, 2)):
        pixels_sent(height, width)
    assert len(set(shapes)) <= 3
