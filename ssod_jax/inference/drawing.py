"""Boxes, masks and heat maps on images. Every function returns a new image."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float, Int

from ssod_jax.boxes import area, intersection
from ssod_jax.inference.lettering import legible, lettering
from ssod_jax.types import IGNORE, Boxes, Image, Mask

GOLDEN_TURN = 0.618034
OPACITY = 0.5
COVERED = 0.2
"""Tags cover at most this share of any box. One with no such place loses its score, and then is left out."""


def colour(label: int) -> tuple[int, ...]:
    """Bright enough for black text, and far in hue from the labels next to it."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + label * GOLDEN_TURN) % 1, 0.65, 1))


def draw_boxes(
    image: Image,
    boxes: Boxes,
    labels: Int[np.ndarray, " n"],
    classes: Sequence[str] | None,
    scores: Float[np.ndarray, " n"] | None = None,
    line_width: int | None = None,
    colours: Int[np.ndarray, " n"] | None = None,
) -> Image:
    """Without `classes`, only outlines. `colours` gives the label whose colour each box takes, if not its own."""
    canvas = np.array(image, order="C")
    height, width = canvas.shape[:2]
    line, size = line_width or max(1, round((height + width) / 1200)), max(11, round((height + width) / 170))
    tints = [colour(label) for label in (labels if colours is None else colours).tolist()]
    # An outline lies outside its box, where it hides nothing of the object.
    outer = np.round(boxes).reshape(-1, 4) + np.array([-line, -line, line, line])
    outer = outer.clip(0, [width, height] * 2).astype(int)
    for (x0, y0, x1, y1), tint in zip(outer[::-1].tolist(), tints[::-1], strict=True):  # The best goes on top.
        frame = canvas[y0:y1, x0:x1]
        frame[:line] = frame[-line:] = frame[:, :line] = frame[:, -line:] = tint
    if classes is None:
        return canvas
    # How much more of each box, and then of each tag, may be covered.
    taken, spare = np.vstack([outer, np.zeros_like(outer)]), np.append(COVERED * area(outer), np.zeros(len(outer)))
    for row, label in enumerate(labels.tolist()):
        name = lettering(legible(classes, label), size)
        inks = [name] if scores is None else [np.hstack([name, lettering(f"{scores[row]:.2f}", size)]), name]
        for ink in inks:
            places = _places(outer[row], ink.shape[::-1], (width, height))
            covered = intersection(places[:, None], taken)
            if len(free := np.flatnonzero((covered <= spare).all(axis=1))):
                x0, y0, x1, y1 = taken[len(outer) + row] = places[free[0]]
                spare -= covered[free[0]]
                canvas[y0:y1, x0:x1] = (255 - ink[: y1 - y0, : x1 - x0, None]) / 255 * tints[row]
                break
    return canvas


def _places(box: Int[np.ndarray, " 4"], tag: Sequence[int], extent: Sequence[int]) -> Int[np.ndarray, "places 4"]:
    """Where a tag of this width and height could touch the box, best first. All lie within the image."""
    (x0, y0, x1, y1), size = box, np.minimum(tag, extent)
    wide, tall = size
    above, below = [(x0, y0 - tall), (x1 - wide, y0 - tall)], [(x0, y1), (x1 - wide, y1)]
    corners = np.array([*above, (x0, y0), *below, (x1, y0), (x0 - wide, y0)]).clip(0, extent - size)
    return np.hstack([corners, corners + size])


MASK_PALETTE = np.array([(0, 0, 0), *(colour(label) for label in range(IGNORE - 1)), (255, 255, 255)], np.uint8)
"""A mask value's colour: the same as its class's boxes, and white for `IGNORE`."""


def draw_mask(image: Image, mask: Mask) -> Image:
    drawn = MASK_PALETTE[mask]  # Changed in place, since a photograph can take 150 MB.
    cv2.addWeighted(image, 1 - OPACITY, drawn, OPACITY, 0, dst=drawn)
    np.copyto(drawn, image, where=mask[..., None] == 0)
    return drawn


def draw_heat(image: Image, heat: Float[np.ndarray, "h w"]) -> Image:
    """`heat` runs from 0, which is dark, to 1."""
    colours = cv2.applyColorMap((255 * heat.clip(0, 1)).astype(np.uint8), cv2.COLORMAP_INFERNO)
    return cv2.addWeighted(image, 1 - OPACITY, cv2.cvtColor(colours, cv2.COLOR_BGR2RGB), OPACITY, 0)
