"""The pictures of a run's report. All are shrunk before drawing, so their text stays legible and the file small."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float, Int

from ssod_jax.boxes import centres, sizes
from ssod_jax.evaluation.metrics.matching import Matches
from ssod_jax.evaluation.models import positions, relabel_mask
from ssod_jax.inference.detections import Detections
from ssod_jax.inference.drawing import draw_boxes, draw_heat, draw_mask
from ssod_jax.inference.lettering import legible
from ssod_jax.types import Boxes, Example, Image

RIGHT, WRONG, IGNORED = 0, 1, 2
"""The labels that `draw_boxes` colours green, red and blue."""

LEAST_VIEW, LEAST_CLOSE_UP = np.array([480, 360]), np.array([128, 128])
MARGIN = 1.15
LINE_WIDTH = 2
"""Thicker than usual, since here the colour is the message."""


def fitted(image: Image, width: int) -> tuple[Image, float]:
    """Scaled to fit a square of this width, and the scale."""
    scale = width / max(image.shape[:2])
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR), scale


def _view(boxes: Boxes, example: Example, least: Int[np.ndarray, " 2"]) -> Int[np.ndarray, " 4"]:
    """The part of the image that holds all the boxes, so that small objects in a large frame can be seen."""
    extent = np.array([example.width, example.height])
    if not len(boxes):
        return np.array([0, 0, *extent])
    hull = np.append(boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0))
    size = np.minimum(least * max(1, *(MARGIN * sizes(hull) / least)), extent)
    corner = (centres(hull) - size / 2).clip(0, extent - size)
    return np.append(corner, corner + size).round().astype(int)


def _draw(image: Image, boxes: Boxes, texts: Sequence[str], fates: Int[np.ndarray, " n"]) -> Image:
    """Hits go on top, since a wrong class often has the very same box."""
    order = np.argsort(fates, kind="stable")
    return draw_boxes(image, boxes[order], order, texts, line_width=LINE_WIDTH, colours=fates[order])


def judged(example: Example, place: int, matches: Matches, classes: Sequence[str], width: int) -> dict[str, Image]:
    """The truth and the detections of the image at `place`, each box coloured by its fate."""
    objects, detections = matches.truth.images == place, matches.found.images == place
    truth, found = matches.truth[objects], matches.found[detections]
    x0, y0, x1, y1 = _view(np.vstack([truth.boxes, found.boxes]), example, LEAST_VIEW)
    image, scale = fitted(example.image.read()[y0:y1, x0:x1], width)
    true_boxes, found_boxes = ((table.boxes - [x0, y0, x0, y0]) * scale for table in (truth, found))
    true_fates = np.select([truth.ignored, matches.recalled[objects]], [IGNORED, RIGHT], WRONG)
    found_fates = np.select([matches.hit[detections], matches.false[detections]], [RIGHT, WRONG], IGNORED)
    texts = [f"{legible(classes, label)} {score:.2f}" for label, score in zip(found.labels, found.scores, strict=True)]
    return {
        "truth": _draw(image, true_boxes, [legible(classes, label) for label in truth.labels], true_fates),
        "detections": _draw(image, found_boxes, texts, found_fates),
    }


def close_up(example: Example, box: Float[np.ndarray, " 4"], width: int) -> Image:
    """A false detection and its surroundings."""
    x0, y0, x1, y1 = _view(box[None], example, LEAST_CLOSE_UP)
    image, scale = fitted(example.image.read()[y0:y1, x0:x1], width)
    return draw_boxes(image, (box[None] - [x0, y0, x0, y0]) * scale, np.array([WRONG]), None, line_width=LINE_WIDTH)


def with_maps(example: Example, found: Detections, classes: Sequence[str], width: int) -> dict[str, Image]:
    """The detections, the masks in the model's colours, and each heat map stretched to its own range."""
    image, scale = fitted(example.image.read(), width)

    def shrunk(values: np.ndarray) -> np.ndarray:
        return cv2.resize(values, image.shape[1::-1], interpolation=cv2.INTER_NEAREST)

    shown = found.distinct()
    pictures = {"detections": draw_boxes(image, shown.boxes * scale, shown.labels, shown.classes, shown.scores)}
    heats = dict(found.maps)
    if (mask := heats.pop("mask", None)) is not None:
        if example.mask:
            true = relabel_mask(example.mask.read(), positions(classes, found.classes))
            pictures["true mask"] = draw_mask(image, shrunk(true))
        pictures["predicted mask"] = draw_mask(image, shrunk(mask))
    for name in sorted(heats, key=lambda name: (len(name), name)):  # 8×8 comes before 16×16.
        heat = heats[name]
        pictures[name] = draw_heat(image, (shrunk(heat) - heat.min()) / max(np.ptp(heat), 1e-6))
    return pictures
