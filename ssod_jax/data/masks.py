"""True masks, from PNG label maps and from outlines. They are drawn when read, so a dataset never holds them."""

import io
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import msgspec
import numpy as np
import PIL.Image
from hotcoco import mask as rle

from ssod_jax.data.listing import Entry, Outlines, Shape
from ssod_jax.errors import UserError
from ssod_jax.io.images import upright
from ssod_jax.types import IGNORE, Mask, MaskSource

LABEL_MAP_MODES = ("P", "L")
SURELY_DRAWABLE = 400
"""An outline longer than this many bytes is not parsed until it is drawn."""
THREE_POINTS = re.compile(rb"[\[\s]+(?:[-+.\deE\s]++,){5}")
"""Nor is one that starts like this."""


@dataclass(frozen=True, slots=True)
class MaskFile:
    path: str
    orientation: int
    stamp: bytes

    def read(self) -> Mask:
        try:
            # OpenCV would turn a palette's indices into colours.
            return upright(np.asarray(PIL.Image.open(io.BytesIO(Path(self.path).read_bytes()))), self.orientation)
        except OSError as error:
            raise UserError(f"Cannot read the mask {self.path}: {error}.") from None


@dataclass(frozen=True, slots=True)
class Relabelled:
    source: MaskSource
    table: bytes
    """The dataset's value for each of the source's 256."""

    @property
    def stamp(self) -> bytes:
        return getattr(self.source, "stamp", b"") + self.table

    def read(self) -> Mask:
        return cv2.LUT(self.source.read(), np.frombuffer(self.table, np.uint8))


def mask_value(name: str | None, labels: Mapping[str, int]) -> int:
    """A class that was not selected becomes background."""
    return IGNORE if name is None else min(labels.get(name, -1) + 1, IGNORE)


def relabelling(names: Sequence[str], labels: Mapping[str, int]) -> bytes:
    return bytes([0, *(mask_value(name, labels) for name in names[: IGNORE - 1])]).ljust(256, bytes([IGNORE]))


@dataclass(frozen=True, slots=True)
class OutlineMask:
    outlines: Outlines
    labels: Mapping[str, int]
    size: tuple[int, int]
    """Width and height of the frame that the outlines are in."""
    orientation: int
    image: str

    @property
    def stamp(self) -> bytes:
        return zlib.crc32(b"".join([repr(list(self.outlines.names)).encode(), *self.outlines.shapes])).to_bytes(4)

    def read(self) -> Mask:
        """Smaller objects lie on top, and unknown regions beneath them all."""
        transposed = np.zeros(self.size, np.uint8)  # Run lengths go down the columns.
        values = [mask_value(name, self.labels) for name in self.outlines.names]
        try:
            shapes = [(value, self._runs(shape)) for value, shape in zip(values, self.outlines.shapes, strict=True)]
            for value, runs in sorted(shapes, key=lambda shape: (shape[0] != IGNORE, -int(rle.area(shape[1])))):
                if value:
                    np.copyto(transposed, value, where=rle.decode(runs).T.view(bool))
        except (ValueError, TypeError, KeyError) as error:
            raise UserError(f"An outline on {self.image} cannot be drawn: {error}.") from None
        return upright(cv2.transpose(transposed), self.orientation)

    def _runs(self, shape: Shape) -> dict:
        parsed, (width, height) = msgspec.json.decode(shape), self.size
        if isinstance(parsed, dict):
            return rle.frPyObjects(parsed, height, width) if isinstance(parsed["counts"], list) else parsed
        found = polygons(parsed)
        if self.outlines.normalised:
            found = [(np.reshape(polygon, (-1, 2)) * self.size).ravel().tolist() for polygon in found]
        return rle.merge(rle.frPyObjects(found, height, width))


def polygons(parsed: list) -> list[list[float]]:
    """Those with three points or more. Some tools write a lone polygon without the list around it."""
    nested = parsed if parsed and isinstance(parsed[0], list) else [parsed]
    return [polygon for polygon in nested if len(polygon) >= 6]


def is_drawable(shape: Shape) -> bool:
    if len(shape) > SURELY_DRAWABLE or THREE_POINTS.match(shape):
        return True
    parsed = msgspec.json.decode(shape or b"null")
    return (
        bool(parsed.get("counts")) if isinstance(parsed, dict) else isinstance(parsed, list) and any(polygons(parsed))
    )


def outlines_of(
    names: Sequence[str | None], shapes: Sequence[Shape], boxes: Sequence[Sequence[float | None]]
) -> Outlines | None:
    """None if no object has an outline. Otherwise the box of one that has none becomes an unknown region."""
    drawable = list(map(is_drawable, shapes))
    if not any(drawable):
        return None
    if all(drawable):
        return Outlines(names, shapes)
    return Outlines(
        [name if drawn else None for name, drawn in zip(names, drawable, strict=True)],
        [shape if drawn else _rectangle(*box) for shape, drawn, box in zip(shapes, drawable, boxes, strict=True)],
    )


def _rectangle(x0: float | None, y0: float | None, x1: float | None, y1: float | None) -> bytes:
    return msgspec.json.encode([[x0, y0, x1, y0, x1, y1, x0, y1]])


def mark_empty_images(entries: Sequence[Entry]) -> None:
    """Where a dataset has outlines, the true mask of an image without objects is all background."""
    if any(entry.mask for entry in entries):
        for entry in entries:
            if entry.origin and not entry.names:
                entry.mask = Outlines((), ())
