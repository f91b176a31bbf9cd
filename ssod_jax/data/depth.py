"""One scale for all of a dataset's images of more than 8 bits. A run stores it, and its predictor uses it too."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ssod_jax.data.splits import spread
from ssod_jax.errors import UserError
from ssod_jax.io.images import as_rgb, extremes, pixel_range_of
from ssod_jax.types import Example, PixelRange

log = logging.getLogger(__name__)

MEASURED_IMAGES = 64
FEW_LEVELS = 8


def _is_deep(example: Example) -> bool:
    return getattr(example.image, "deep", False)


def checked_pixel_range(written: Any) -> PixelRange | None:
    """From the value of `data.pixel_range`, which is text only while it is `auto`."""
    if isinstance(written, str):
        return None
    numbers = all(isinstance(value, int | float) and math.isfinite(value) for value in written)
    if not (len(written) == 2 and numbers and written[0] < written[1]):
        raise UserError(f"data.pixel_range takes auto, or the values for black,white, such as 0,4096, not {written}.")
    return written[0], written[1]


def measured_pixel_range(examples: Sequence[Example]) -> PixelRange | None:
    """None if no image is deep."""
    images: list[Any] = [example.image for example in spread(list(filter(_is_deep, examples)), MEASURED_IMAGES)]
    if not images:
        return None
    ends = [extremes(image.decode()) for image in images]
    pixel_range = pixel_range_of(np.concatenate(ends))
    levels = [np.ptp(as_rgb(pair[None], pixel_range)) for pair in ends]
    if flat := [image.name for image, span in zip(images, levels, strict=True) if span < FEW_LEVELS]:
        log.warning("Note: on the dataset's scale, %s is almost one shade. See data.pixel_range.", flat[0])
    return pixel_range


def with_pixel_range(examples: Sequence[Example], pixel_range: PixelRange | None) -> Sequence[Example]:
    """Without a range, each deep image is scaled by its own values."""
    if not any(map(_is_deep, examples)):
        return examples
    return [replace(e, image=replace(e.image, pixel_range=pixel_range)) if _is_deep(e) else e for e in examples]  # type: ignore[type-var]
