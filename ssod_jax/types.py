"""The records that pass between the layers.

A box is `[x0, y0, x1, y1]` in continuous 0-based pixels of the upright original image, so a whole image is
`[0, 0, width, height]`. A label is an index into the class names; there is no background label. A mask holds 0 for
background, `label + 1` for a class and `IGNORE` where the truth is unknown.
"""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

IGNORE = 255

type Image = UInt8[np.ndarray, "h w 3"]
type Mask = UInt8[np.ndarray, "h w"]
type Boxes = Float[np.ndarray, "n 4"]
type Task = Literal["detection", "recognition"]
type PixelRange = tuple[float, float]
"""The values that become black and white, in an image of more than 8 bits."""
SIXTEEN_BITS: PixelRange = (0, 65536)

type Sample = dict[str, np.ndarray]
"""One training input under "image", and whatever targets its detector's loss reads."""

type Batch = dict[str, Any]
"""Samples stacked along a first axis, as NumPy or JAX arrays."""


class ImageSource(Protocol):
    """Where an image's pixels are. Small and picklable, so that a dataset never holds its images."""

    @property
    def name(self) -> str:
        """The file's path, or what stands for it."""

    def read(self) -> Image:
        """Upright RGB pixels."""


class MaskSource(Protocol):
    def read(self) -> Mask:
        """The true mask, at the upright image's size."""


@dataclass(frozen=True, slots=True, eq=False)
class Example:
    """One labelled image. In a recognition task it has one box, which is the whole image."""

    id: str
    image: ImageSource
    width: int
    height: int
    boxes: Boxes
    labels: Int[np.ndarray, " n"]
    difficult: Bool[np.ndarray, " n"]
    crowd: Bool[np.ndarray, " n"]
    areas: Float[np.ndarray, " n"] | None = None
    """Pixels in each object's outline, where the labels give them."""
    mask: MaskSource | None = None

    @property
    def trainable(self) -> Bool[np.ndarray, " n"]:
        """Which objects can be training targets: neither crowds nor boxes without area."""
        return ~self.crowd & (self.boxes[:, 2:] > self.boxes[:, :2]).all(axis=1)
