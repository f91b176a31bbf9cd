"""Slides a window over a frame of any size, through a network that sees only a few shapes.

The frame is divided into cells of one stride, and each cell gets the window centred on it. Where a window reaches past
the frame, the edge pixels repeat. The network has no padding of its own, so how the cells are grouped into tiles
changes no result.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import UInt8

if TYPE_CHECKING:
    from ssod_jax.inference.inputs import Slide

TILES = ((256, 256), (400, 704), (544, 1920))
"""The heights and widths of frame that one call may cover. Two of the last make 1920×1080."""


def _tile_cells(rows: int, columns: int, slide: Slide) -> tuple[int, int]:
    """The tile that covers the grid with the fewest pixels, counting what neighbours share."""

    def pixels(tile: tuple[int, int]) -> int:
        return math.ceil(rows / tile[0]) * math.ceil(columns / tile[1]) * slide.span(tile[0]) * slide.span(tile[1])

    return min(((math.ceil(h / slide.stride), math.ceil(w / slide.stride)) for h, w in TILES), key=pixels)


def _cut(pixels: UInt8[np.ndarray, "h w c"], top: int, left: int, height: int, width: int) -> np.ndarray:
    inside = pixels[max(top, 0) : top + height, max(left, 0) : left + width]
    above, before = max(-top, 0), max(-left, 0)
    margins = (above, height - above - inside.shape[0]), (before, width - before - inside.shape[1]), (0, 0)
    return np.pad(inside, margins, mode="edge")


def candidates(
    forward: Callable[[np.ndarray], Mapping[str, Any]], pixels: UInt8[np.ndarray, "h w c"], slide: Slide
) -> dict[str, np.ndarray]:
    """One candidate a cell, row by row: unclipped "boxes" (n, 4) in the frame's pixels, and "scores" (n, classes)."""
    rows, columns = (math.ceil(side / slide.stride) for side in pixels.shape[:2])
    tall, wide = _tile_cells(rows, columns, slide)
    margin = (slide.window - slide.stride) // 2
    # Every tile is sent before any result is awaited, so cutting overlaps the network.
    sent = []
    for row, column in itertools.product(range(0, rows, tall), range(0, columns, wide)):
        top, left = row * slide.stride - margin, column * slide.stride - margin
        outputs = forward(_cut(pixels, top, left, slide.span(tall), slide.span(wide))[None])
        sent.append((np.s_[row : row + tall, column : column + wide], np.array([left, top] * 2, np.float32), outputs))

    boxes = np.empty((rows, columns, 4), np.float32)
    scores = np.empty((rows, columns, sent[0][2]["scores"].shape[-1]), np.float32)
    for cells, corner, outputs in sent:
        in_frame = np.s_[: boxes[cells].shape[0], : boxes[cells].shape[1]]
        boxes[cells] = np.asarray(outputs["boxes"]).reshape(tall, wide, 4)[in_frame] + corner
        scores[cells] = np.asarray(outputs["scores"]).reshape(tall, wide, -1)[in_frame]
    return {"boxes": boxes.reshape(-1, 4), "scores": scores.reshape(rows * columns, -1)}
