"""From a predictor and labelled images to detections, and from those to scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ssod_jax.types import Detections, Example

if TYPE_CHECKING:
    from ssod_jax.inference.predictor import Predictor


def detect(predictor: Predictor, examples: Sequence[Example]) -> list[Detections]:
    """Everything found in each image, however weak, since AP is the area under all thresholds."""
    return list(predictor.stream((example.image for example in examples), threshold=0))
