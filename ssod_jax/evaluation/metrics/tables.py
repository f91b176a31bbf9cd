"""A whole split's objects or detections as columns, so that no score loops over images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from ssod_jax.boxes import area, sizes
from ssod_jax.inference.detections import Detections
from ssod_jax.types import Boxes, Example


def _joined(parts: Sequence[np.ndarray], dtype: type, *row: int) -> np.ndarray:
    return np.concatenate([np.empty((0, *row), dtype), *parts], dtype=dtype, casting="unsafe")


def _as_written(boxes: Boxes) -> Boxes:
    """The decimals of the label file, where float32 blurred them. Real labels have IoUs exactly on a threshold."""
    short = boxes.round(3)
    return np.where(short.astype(np.float32) == boxes, short, boxes)


def _owners(parts: Sequence[np.ndarray]) -> Int[np.ndarray, " n"]:
    return np.repeat(np.arange(len(parts)), [len(part) for part in parts])


@dataclass(frozen=True, eq=False)
class Columns:
    images: Int[np.ndarray, " n"]
    """Each row's image, as a position in the split."""
    labels: Int[np.ndarray, " n"]
    boxes: Boxes

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, **{name: column[rows] for name, column in vars(self).items()})

    def relabelled(self, labels: Int[np.ndarray, " classes"]) -> Self:
        """Label `i` becomes `labels[i]`. Rows for which that is negative are dropped."""
        table = replace(self, labels=labels[self.labels])
        return table if (labels >= 0).all() else table[table.labels >= 0]


@dataclass(frozen=True, eq=False)
class GroundTruth(Columns):
    ignored: Bool[np.ndarray, " n"]
    """Objects that need not be found, and that a detection may land on unpunished. Crowds are among them."""
    crowd: Bool[np.ndarray, " n"]
    areas: Float[np.ndarray, " n"]

    @classmethod
    def of(cls, examples: Sequence[Example], object_sizes: tuple[float, float] | None = None) -> Self:
        """Objects whose longer side lies outside `object_sizes` are ignored, as difficult ones are."""
        examples = list(examples)
        labels = [example.labels for example in examples]
        boxes = _as_written(_joined([example.boxes for example in examples], float, 4))
        crowd = _joined([example.crowd for example in examples], bool)
        ignored = crowd | _joined([example.difficult for example in examples], bool)
        if object_sizes:
            longer = sizes(boxes).max(axis=1)
            ignored |= (longer < object_sizes[0]) | (longer > object_sizes[1])
        areas = area(boxes)
        outlined = np.array([example.areas is not None for example in examples], bool)[images := _owners(labels)]
        areas[outlined] = _joined([example.areas for example in examples if example.areas is not None], float)
        return cls(images, _joined(labels, int), boxes, ignored, crowd, areas)


@dataclass(frozen=True, eq=False)
class DetectionTable(Columns):
    """Of two equal scores, the earlier row ranks higher."""

    scores: Float[np.ndarray, " n"]

    @classmethod
    def of(cls, detections: Sequence[Detections]) -> Self:
        labels = [one.labels for one in detections]
        boxes = _joined([one.boxes for one in detections], float, 4)
        return cls(_owners(labels), _joined(labels, int), boxes, _joined([one.scores for one in detections], float))

    def above(self, threshold: float) -> Self:
        return self[self.scores >= threshold]
