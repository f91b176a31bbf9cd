"""How large each class's objects are to a model, and which classes it cannot see."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from ssod_jax.boxes import sizes
from ssod_jax.data.splits import spread
from ssod_jax.inference.spec import ModelSpec
from ssod_jax.types import Example

log = logging.getLogger(__name__)

MEASURED_IMAGES, ANNOUNCED_CLASSES = 3000, 10
LEAST_MATCHABLE = 0.7
CLEAR_SIZE = 16
"""Objects this many pixels across are found about as well as larger ones."""


class ClassSizes(NamedTuple):
    p5: float
    p50: float
    p95: float
    """Percentiles of the objects' longer sides, in the pixels that the network sees."""
    matchable: float
    """The share that the model can learn to find."""


def size_table(by_class: Mapping[str, ClassSizes], most: int | None = None) -> str:
    """One row a class, the smallest first. `most` cuts a long one short."""
    rows = sorted(by_class.items(), key=lambda row: row[1].p50)[:most]
    title = "Longer side in the model's pixels"
    return "\n".join(
        [
            f"{title}:     5%  median     95%  matchable",
            *(
                f"  {name:<{len(title) - 1}}{of.p5:7.0f} {of.p50:7.0f} {of.p95:7.0f} {of.matchable:10.0%}"
                for name, of in rows
            ),
            *([f"  and {len(by_class) - len(rows)} larger classes"] if len(rows) < len(by_class) else []),
        ]
    )


class ObjectSizes:
    def __init__(
        self,
        examples: Sequence[Example],
        classes: Sequence[str],
        spec: ModelSpec,
        matchable: Callable[[Example], Bool[np.ndarray, " n"]],
    ) -> None:
        self.spec, usable = spec, spread([e for e in examples if e.trainable.any()], MEASURED_IMAGES)
        keep = np.concatenate([e.trainable for e in usable])
        scales = np.array([spec.input.scale(e.width, e.height) for e in usable])
        self.scale = float(np.median(scales.min(axis=1)))
        scales = scales.repeat([len(e.labels) for e in usable], axis=0)
        self.sides = (sizes(np.concatenate([e.boxes for e in usable])) * scales).max(axis=1)[keep]
        self.matchable = np.concatenate([matchable(e) for e in usable])[keep]
        labels = np.concatenate([e.labels for e in usable])[keep]
        self.by_class = {classes[label]: self._of(labels == label) for label in np.unique(labels)}

    def _of(self, chosen: Bool[np.ndarray, " n"]) -> ClassSizes:
        low, middle, high = np.percentile(self.sides[chosen], (5, 50, 95)).round(1).tolist()
        return ClassSizes(low, middle, high, round(float(self.matchable[chosen].mean()), 4))

    def warnings(self) -> list[str]:
        return [
            f"Warning: the model can match only {of.matchable:.0%} of the class {name!r}, whose median size is "
            f"{of.p50:.0f} px to it. {self._cure(of)}"
            for name, of in self.by_class.items()
            if of.matchable < LEAST_MATCHABLE
        ]

    def announce(self) -> None:
        log.info("%s", size_table(self.by_class, most=ANNOUNCED_CLASSES))
        for warning in self.warnings():
            log.warning("%s", warning)

    def _cure(self, of: ClassSizes) -> str:
        if self.spec.object_sizes:
            return f"Set data.object_sizes to cover {of.p5:.0f} to {of.p95:.0f}."
        if of.p50 >= CLEAR_SIZE:
            return "Its boxes may be too small or too thin: raise data.image_size, or set model.head=refined."
        if self.scale < 0.95:
            return f"Set data.image_size=auto, or to {min(CLEAR_SIZE / of.p50, 1 / self.scale):.1f} times its value."
        return f"Set model.finest_stride=4, or data.image_size to {CLEAR_SIZE / of.p50:.1f} times its value."
