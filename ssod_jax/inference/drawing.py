"""Boxes, masks and heat maps on images. Every function returns a new image."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float, Int

from ssod_jax.types import IGNORE, Boxes, Detections, Image, Mask

FONT = cv2.FONT_HERSHEY_SIMPLEX
GOLDEN_TURN = 0.618034
OPACITY = 0.5


def colour(label: int) -> tuple[int, ...]:
    """Bright enough for black text, and far in hue from the labels next to it."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + label * GOLDEN_TURN) % 1, 0.65, 1))


def draw_boxes(
    image: Image,
    boxes: Boxes,
    labels: Int[np.ndarray, " n"],
    classes: Sequence[str],
    scores: Float[np.ndarray, " n"] | None = None,
) -> Image:
    canvas = np.array(image, order="C")
    height, width = canvas.shape[:2]
    line, scale = max(1, round((height + width) / 700)), max(0.35, (height + width) / 2800)
    # The best is drawn last, on top, and all the names after all the outlines, which would strike them out.
    rows = list(enumerate(zip(np.round(boxes).astype(int).tolist(), map(int, labels), strict=True)))[::-1]
    for _, ((x0, y0, x1, y1), label) in rows:
        cv2.rectangle(canvas, (x0, y0), (x1 - 1, y1 - 1), colour(label), line)
    for index, ((x0, y0, _, _), label) in rows:
        text = classes[label] if scores is None else f"{classes[label]} {scores[index]:.2f}"
        (wide, tall), descent = cv2.getTextSize(text, FONT, scale, 1)
        left, top = max(0, min(x0, width - wide - 2)), max(0, y0 - tall - descent - 1)
        cv2.rectangle(canvas, (left, top), (left + wide + 1, top + tall + descent), colour(label), cv2.FILLED)
        cv2.putText(canvas, text, (left + 1, top + tall), FONT, scale, (0, 0, 0), 1, cv2.LINE_AA)
    return canvas


MASK_PALETTE = np.array([(0, 0, 0), *(colour(label) for label in range(IGNORE - 1)), (255, 255, 255)], np.uint8)
"""A mask value's colour: the same as its class's boxes, and white for `IGNORE`."""


def draw_mask(image: Image, mask: Mask) -> Image:
    return np.where(mask[..., None] > 0, cv2.addWeighted(image, 1 - OPACITY, MASK_PALETTE[mask], OPACITY, 0), image)


def draw_heat(image: Image, heat: Float[np.ndarray, "h w"]) -> Image:
    """`heat` runs from 0, which is dark, to 1."""
    colours = cv2.applyColorMap((255 * heat.clip(0, 1)).astype(np.uint8), cv2.COLORMAP_INFERNO)
    return cv2.addWeighted(image, 1 - OPACITY, cv2.cvtColor(colours, cv2.COLOR_BGR2RGB), OPACITY, 0)


def draw_detections(image: Image, detections: Detections) -> Image:
    """The boxes, over the mask if there is one."""
    if "mask" in detections.maps:
        image = draw_mask(image, detections.maps["mask"])
    return draw_boxes(image, detections.boxes, detections.labels, detections.classes, detections.scores)
