import itertools

import numpy as np
import PIL.Image
import pytest
from halves import HALVES, red_left
from msgspec.structs import replace

from ssod_jax.boxes import iou
from ssod_jax.inference.drawing import colour
from ssod_jax.inference.inputs import Slide, Stretch
from ssod_jax.inference.merging import TopClass, Vote
from ssod_jax.inference.predictor import Predictor
from ssod_jax.inference.resizing import resize


class Halves:
    def __init__(self):
        self.shapes = set()

    def __call__(self, images, maps=False):
        self.shapes.add(images.shape)
        boxes = np.tile(np.float32([[0, 0, 4, 8], [4, 0, 9, 8]]), (len(images), 1, 1))
        found = {"boxes": boxes, "scores": images.reshape(len(images), 8, 2, 4, -1).mean(axis=(1, 3)) / 255}
        logits = np.concatenate([np.full_like(images[..., :1], 128), images], axis=-1)
        return found | ({"mask": logits, "heat": images[..., 0] / 255} if maps else {})


def plain_nms(boxes, scores, overlap, limit):
    kept = []
    for row, label in sorted(np.ndindex(scores.shape), key=lambda place: -scores[place]):
        rivals = [other for other, its_label in kept if its_label == label]
        if scores[row, label] >= HALVES.min_score and not (iou(boxes[rivals], boxes[row]) > overlap).any():
            kept.append((row, label))
    return np.array(kept[:limit]).T


@pytest.mark.parametrize(("spread", "limit"), [(200, 100), (12, 20), (200, 5)])
def test_suppression_agrees_with_a_plain_loop(spread, limit):
    random = np.random.default_rng(0)
    corners = random.uniform(-spread, spread, (300, 2))
    boxes, scores = np.hstack([corners, corners + random.uniform(40, 60, (300, 2))]), random.random((300, 3)) ** 4
    rows, labels = plain_nms(boxes, scores, 0.5, limit)
    found = HALVES.merge(boxes, scores, HALVES.min_score, 0, limit)
    for actual, expected in zip(found, (boxes[rows], scores[rows, labels], labels), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_boxes_are_in_the_images_pixels_and_inside_it():
    found = Predictor(Halves(), HALVES)(red_left(30, 200)[:, ::-1])
    assert found.names == ["red"]
    np.testing.assert_array_equal(found.boxes, [[100, 0, 200, 30]])


def test_paths_arrays_and_pil_images_agree(tmp_path):
    picture = PIL.Image.fromarray(red_left())
    picture.save(path := tmp_path / "a.png")
    with PIL.Image.open(path) as opened:
        found = Predictor(Halves(), HALVES)([path, str(path), red_left(), picture, opened])
    assert [one.boxes.tolist() for one in found] == [[[0, 0, 32, 48]]] * 5


@pytest.mark.parametrize("batch_size", [1, 2, 4])
def test_a_stream_keeps_its_order_with_one_shape(batch_size):
    forward, levels = Halves(), [250, 90, 200, 120, 160]
    found = Predictor(forward, HALVES, batch_size)([np.full((9, 20, 3), level, np.uint8) for level in levels])
    assert [round(255 * one.scores[0]) for one in found] == levels
    assert forward.shapes == {(batch_size, 8, 8, 3)}


def test_a_stream_reads_only_a_little_ahead():
    taken = itertools.count()
    stream = Predictor(Halves(), HALVES, 2).stream(red_left() for _ in taken)
    assert len(list(itertools.islice(stream, 100))) == 100
    assert next(taken) < 120


def test_a_failing_source_gives_what_came_before():
    def images():
        yield from [red_left()] * 5
        raise OSError("gone")

    found = []
    with pytest.raises(OSError, match="gone"):
        found.extend(Predictor(Halves(), HALVES, 4).stream(images()))
    assert len(found) == 5


def test_the_threshold_only_hides():
    predictor, image = Predictor(Halves(), HALVES), np.full((8, 8, 3), (200, 50, 0), np.uint8)
    assert [len(predictor(image, threshold)) for threshold in (None, 0, 0.9)] == [2, 4, 0]


def test_maps_come_at_the_images_size_and_are_drawn():
    image = red_left()
    found = Predictor(Halves(), HALVES)(image, maps=True)
    np.testing.assert_array_equal(found.maps["mask"], image[..., 0] > 0)
    assert found.maps["heat"].shape == (48, 64)
    drawn = found.draw()
    assert tuple(drawn[47, 10]) == colour(0)
    assert (drawn[35, 10] != image[35, 10]).any() and (drawn[35, 50] == image[35, 50]).all()
    np.testing.assert_array_equal(image, red_left())


def test_recognition_names_the_whole_image():
    def forward(images, maps=False):
        assert images.shape == (1, 8, 8, 1)
        return {"boxes": np.zeros((1, 1, 4)), "scores": np.float32([[[0.001, 0.004, 0.002]]])}

    found = Predictor(forward, replace(HALVES, input=Stretch(8, 1), merge=TopClass(), threshold=0))(red_left())
    assert (found.names, found.boxes.tolist()) == (["green"], [[0, 0, 64, 48]])


def test_weak_windows_vote_whatever_the_threshold():
    predictor = Predictor(None, replace(HALVES, input=Slide(16, 8), merge=Vote(0.6, 3)))
    candidates = {"boxes": np.float32([[-2, 5, 20, 25]] * 3), "scores": np.float32([[0.9], [0.9], [0.3]])}
    found = predictor.detections(candidates, 100, 100, threshold=0.5)
    np.testing.assert_allclose(found.boxes, [[0, 5, 20, 25]], atol=1e-4)


def test_resizing_loses_no_thin_line():
    for column in range(400, 416):
        image = np.zeros((40, 1000, 3), np.uint8)
        image[:, column] = 255
        assert 0.4 < resize(image, 64, 64)[0, :, 0].sum() / (255 * 64 / 1000) < 2
