"""What a detector found in one image, and its forms for other programs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec
import numpy as np
import PIL.Image
from jaxtyping import Float, Int

from ssod_jax.boxes import iou
from ssod_jax.errors import UserError
from ssod_jax.inference.drawing import draw_boxes, draw_mask
from ssod_jax.io.images import read_image
from ssod_jax.io.media import Picture
from ssod_jax.types import Boxes, Image

SAME_OBJECT = 0.7
"""Boxes of two classes with a greater IoU are taken for one object."""


class DetectionRow(msgspec.Struct, gc=False, omit_defaults=True):
    """One detection as JSON, for `predict` and `evaluate` alike."""

    image: str | None
    label: str
    class_id: int
    score: float
    box: tuple[float, ...]
    image_width: int
    image_height: int
    frame: int | None = None
    time: float | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Detections:
    """What a detector found in one image, best score first. Index it as you would `scores`."""

    boxes: Boxes
    scores: Float[np.ndarray, " n"]
    labels: Int[np.ndarray, " n"]
    classes: tuple[str, ...] = field(repr=False)
    maps: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    """Only when asked for, at the image's size: "mask" is a `Mask`, and any other is a heat map from 0 to 1."""
    size: tuple[int, int] = (0, 0)
    """The upright image's width and height."""
    picture: Picture | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(self, boxes=self.boxes[rows], scores=self.scores[rows], labels=self.labels[rows])

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    @property
    def names(self) -> list[str]:
        return [self.classes[label] for label in self.labels]

    @property
    def source(self) -> str | None:
        """The image's or the video's path. An array has none."""
        return (self.picture.name or None) if self.picture else None

    @property
    def frame(self) -> int | None:
        """The frame's number in its video, from 0."""
        return self.picture.frame if self.picture else None

    @property
    def time(self) -> float | None:
        """Seconds from the video's first frame."""
        return float(self.picture.time) if self.picture and self.picture.time is not None else None

    @property
    def image(self) -> Image:
        """The RGB pixels. Those of a file, or of a video that has moved on, are read again."""
        if not self.picture:
            raise UserError("These detections do not know their image. Pass it.")
        return self.picture.read()

    def above(self, threshold: float) -> Self:
        return self[self.scores >= threshold]

    def distinct(self) -> Self:
        """Each object under its best class alone. NMS keeps the runners-up, since they raise AP."""
        keep = np.ones(len(self), bool)
        for row in np.argsort(-self.scores, kind="stable"):
            if keep[row]:
                keep &= (self.labels == self.labels[row]) | (iou(self.boxes, self.boxes[row]) <= SAME_OBJECT)
        return self[keep]

    def draw(self, image: Any = None, *, line_width: int | None = None, labels: bool = True) -> Image:
        """The distinct objects, over the mask if there is one, on a copy of their image or of `image`."""
        pixels, shown = self.image if image is None else read_image(image), self.distinct()
        if "mask" in self.maps:
            pixels = draw_mask(pixels, self.maps["mask"])
        return draw_boxes(pixels, shown.boxes, shown.labels, self.classes if labels else None, shown.scores, line_width)

    def plot(self, image: Any = None, *, line_width: int | None = None, labels: bool = True) -> PIL.Image.Image:
        """`draw` as a PIL image, which a notebook shows, and which has `save` and `show`."""
        return PIL.Image.fromarray(self.draw(image, line_width=line_width, labels=labels))

    def rows(self) -> list[dict[str, Any]]:
        """What `ssod predict --json` prints."""
        place = *self.size, self.frame, None if self.time is None else round(self.time, 6)
        boxes, scores = self.boxes.astype(float).round(3).tolist(), self.scores.astype(float).round(7).tolist()
        columns = zip(self.names, self.labels.tolist(), scores, boxes, strict=True)
        return msgspec.to_builtins([DetectionRow(self.source, *row, *place) for row in columns])

    def to_pandas(self) -> Any:
        """`rows` as a `pandas.DataFrame`, with the box in the columns `x0`, `y0`, `x1` and `y1`."""
        import pandas

        unused = ("box",) if self.frame is not None else ("box", "frame", "time")
        table = pandas.DataFrame(
            self.rows(), columns=[key for key in DetectionRow.__struct_fields__ if key not in unused]
        )
        table = table.astype({"class_id": int, "score": float, "image_width": int, "image_height": int})
        table = table if self.frame is None else table.astype({"frame": int, "time": float})
        return table.assign(**dict(zip(("x0", "y0", "x1", "y1"), self.boxes.T, strict=True)))

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, for its trackers, zones and annotators."""
        import supervision

        names: Any = {"class_name": np.array(self.names, str)}
        return supervision.Detections(self.boxes, confidence=self.scores, class_id=self.labels.astype(int), data=names)
