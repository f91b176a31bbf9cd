"""The paper's Eq. 1–6, and the tuned head's assignment, against plain loops."""

import math

import jax
import numpy as np
import pytest
from tiny import tiny_config

from ssod_jax.boxes import generalised_iou
from ssod_jax.detectors import build_detector
from ssod_jax.detectors.ssod.heads.aligned import START_REACH, Aligned, assign
from ssod_jax.detectors.ssod.heads.base import DenseOutputs, Grid
from ssod_jax.detectors.ssod.heads.multibox import anchor_boxes, encode
from ssod_jax.detectors.ssod.network import Outputs

CLASSES = ("a", "b", "c")
BOXES = np.float32([[[4, 6, 40, 44], [30, 28, 62, 60], [50, 3, 53, 5], [0, 0, 0, 0]], [[0, 0, 0, 0]] * 4])
LABELS = np.int32([[2, 0, 1, -1], [-1] * 4])


def overlap(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def minus_log_softmax(scores, index):
    return -math.log(math.exp(scores[index]) / sum(math.exp(score) for score in scores))


def smooth_l1(x):
    return 0.5 * x**2 if abs(x) < 1 else abs(x) - 0.5


def centre_form(box):
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1]


def multibox_by_loops(anchors, logits, offsets):
    confidence = location = matches = 0
    for image in range(len(BOXES)):
        objects = [(box, label) for box, label in zip(BOXES[image], LABELS[image], strict=True) if label >= 0]
        owners = {}
        for i, anchor in enumerate(anchors):
            best = max(objects, key=lambda pair: overlap(pair[0], anchor), default=None)
            if best and overlap(best[0], anchor) >= 0.5:
                owners[i] = best
        for box, label in objects:
            owners[max(range(len(anchors)), key=lambda i: overlap(box, anchors[i]))] = box, label
        for i, (box, label) in owners.items():
            (x, y, w, h), (dx, dy, dw, dh) = centre_form(box), centre_form(anchors[i])
            target = (x - dx) / dw / 0.1, (y - dy) / dh / 0.1, math.log(w / dw) / 0.2, math.log(h / dh) / 0.2
            location += sum(smooth_l1(offsets[image, i, u] - target[u]) for u in range(4))
            confidence += minus_log_softmax(logits[image, i], label + 1)
        background = sorted(minus_log_softmax(logits[image, i], 0) for i in range(len(anchors)) if i not in owners)
        confidence += sum(background[-max(3 * len(owners), 8) :])
        matches += len(owners)
    return confidence / matches, location / matches


def random_case(head, labels=LABELS):
    config, rng = tiny_config({"model.head": head}, "ssod_paper"), np.random.default_rng(0)
    detector = build_detector(config, CLASSES)
    grid = detector.module.grid(64, 64)
    count, scores = (len(anchor_boxes(grid)), 4) if head == "multibox" else (len(grid.points), 3)
    shapes = (2, count, scores), (2, count, 4), (2, 8, 8, 4)
    logits, offsets, mask = (rng.normal(0, 0.7, shape).astype(np.float32) for shape in shapes)
    batch = {"boxes": BOXES, "labels": labels, "mask": rng.choice(np.uint8([0, 1, 3, 255]), (2, 8, 8))}
    return detector, Outputs(DenseOutputs(logits, offsets), grid, mask, []), batch


def test_the_paper_loss_is_equations_1_to_6():
    detector, outputs, batch = random_case("multibox")
    confidence, location = multibox_by_loops(anchor_boxes(outputs.grid), *outputs.head)
    pixels = [minus_log_softmax(outputs.mask[at], truth) for at, truth in np.ndenumerate(batch["mask"]) if truth != 255]
    expected = {"class_loss": confidence, "box_loss": location, "segmentation_loss": sum(pixels) / len(pixels)}
    assert jax.tree.map(float, jax.jit(detector.loss)(outputs, batch)) == pytest.approx(expected, rel=1e-5)


def test_decoding_undoes_encoding():
    detector, outputs, _ = random_case("multibox")
    anchors = anchor_boxes(outputs.grid)
    boxes = np.broadcast_to(BOXES[0, 0], (2, len(anchors), 4))
    outputs = outputs._replace(head=outputs.head._replace(offsets=jax.jit(encode)(boxes, anchors)))
    np.testing.assert_allclose(jax.jit(detector.decode)(outputs)["boxes"], boxes, atol=1e-3)


def test_each_object_takes_its_best_aligned_cells():
    detector, outputs, _ = random_case("aligned")
    points, decoded = outputs.grid.points, jax.device_get(jax.jit(detector.decode)(outputs))
    scores, predicted = decoded["scores"][0], decoded["boxes"][0]
    owner, target = jax.device_get(jax.jit(assign)(outputs.grid, scores, predicted, BOXES[0], LABELS[0]))
    claims = {}
    for number, (box, label) in enumerate(zip(BOXES[0, :3], LABELS[0], strict=False)):
        x, y, w, h = centre_form(box)
        inside = [
            i for i, (px, py) in enumerate(points) if abs(px - x) <= max(w, 8) / 2 and abs(py - y) <= max(h, 8) / 2
        ]
        for i in sorted(inside, key=lambda i: -scores[i, label] * overlap(box, predicted[i]) ** 3)[:6]:
            claims[i] = max(claims.get(i, (-1, 0)), (overlap(box, predicted[i]), number))
    assert {i: owner[i] for i in np.flatnonzero(target)} == {i: n for i, (iou, n) in claims.items() if iou > 0}
    assert target[list(claims)] == pytest.approx([iou for iou, _ in claims.values()], rel=1e-4)
    assert set(owner[target > 0]) == {0, 1, 2}


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ([0, 0, 2, 2], 1),
        ([0, 0, 1, 1], 1 / 4),
        ([1, 1, 3, 3], 1 / 7 - 2 / 9),
        ([2, 0, 4, 2], 0),
        ([4, 4, 6, 6], -28 / 36),
    ],
)
def test_giou_by_hand(other, expected):
    assert generalised_iou(np.array([0.0, 0, 2, 2]), np.array(other, float)) == pytest.approx(expected)


def test_the_aligned_loss_by_hand():
    """Each of four cells predicts its own square, and 3/4 for both classes. The object holds the upper two centres."""
    logits, offsets = np.full((2, 4, 2), math.log(3)), np.full((2, 4, 4), math.log(0.5 / START_REACH))
    batch = {"boxes": np.float32([[[0, 0, 14, 6]]] * 2), "labels": np.int32([[1]] * 2)}
    terms = jax.jit(Aligned(num_classes=2).loss)(DenseOutputs(logits, offsets), batch, Grid(16, 16, (8,)))
    left, right = 48 / 100, 36 / 112  # Their IoUs, which are their targets. Their hulls hold 112 and 128 pixels.
    misfit = left * (1 - left + 12 / 112) + right * (1 - right + 16 / 128)
    assert terms["box_loss"] == pytest.approx(misfit / (left + right), rel=1e-5)
    assert terms["class_loss"] == pytest.approx(8 * math.log(4) / (left + right) - math.log(3), rel=1e-5)


@pytest.mark.parametrize("head", ["multibox", "aligned"])
def test_images_with_no_objects_still_teach(head):
    detector, outputs, batch = random_case(head, labels=np.full_like(LABELS, -1))

    def loss(outputs):
        terms = detector.loss(outputs, batch)
        return sum(terms.values()), terms

    gradients, terms = jax.jit(jax.grad(loss, has_aux=True))(outputs)
    assert terms["class_loss"] > 0
    assert terms["box_loss"] == 0
    assert all(np.isfinite(gradient).all() for gradient in jax.tree.leaves(gradients))
    assert np.abs(gradients.head.logits).max() > 0
