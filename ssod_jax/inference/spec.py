"""All that a predictor must know besides its forward function. An exported file carries it as JSON."""

from typing import Literal

import msgspec

from ssod_jax.types import SIXTEEN_BITS, PixelRange, Task


class Stretch(msgspec.Struct, frozen=True, tag="stretch"):
    """The image is stretched to a square."""

    size: int
    channels: Literal[1, 3] = 3


class Slide(msgspec.Struct, frozen=True, tag="slide"):
    """The image keeps its scale, and the network slides a window over it."""

    window: int
    stride: int
    channels: Literal[1, 3] = 1

    def span(self, count: int) -> int:
        """The pixels that so many windows in a row cover."""
        return self.window + (count - 1) * self.stride


class Nms(msgspec.Struct, frozen=True, tag="suppress"):
    """Non-maximum suppression within each class."""

    iou: float


class Vote(msgspec.Struct, frozen=True, tag="vote"):
    """Groups of at least `votes` overlapping boxes are averaged, and the rest dropped."""

    iou: float
    votes: int


class TopClass(msgspec.Struct, frozen=True, tag="top_class"):
    """Recognition: the best class of the only candidate."""


class ModelSpec(msgspec.Struct, frozen=True, kw_only=True):
    classes: tuple[str, ...]
    input: Stretch | Slide
    merge: Nms | Vote | TopClass
    metric: str
    """The validation figure that chooses the best checkpoint. Higher is better."""
    selection: tuple[str, ...] = ()
    """The run's `data.classes`: how a dataset's own classes were selected and merged into these."""
    only: tuple[str, ...] = ()
    """If any, the only classes to find."""
    threshold: float = 0.3
    """The least score shown. Training replaces it with one chosen on validation. It never affects AP."""
    min_score: float = 0.01
    """Candidates below this are dropped before merging, in prediction and scoring alike."""
    max_detections: int = 100
    object_sizes: tuple[float, float] | None = None
    """Scoring ignores objects whose longer side, in pixels, lies outside this range."""
    false_share: float | None = None
    """If set, the threshold is chosen to keep to this share of false detections, and not for the best F1."""
    pixel_range: PixelRange | None = SIXTEEN_BITS
    """The run's `data.pixel_range`. None if it met no deep image, and then each is scaled by its own values."""

    @property
    def task(self) -> Task:
        return "recognition" if isinstance(self.merge, TopClass) else "detection"
