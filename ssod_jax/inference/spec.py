"""All that a predictor must know besides its forward function. An exported file carries it as JSON."""

import msgspec

from ssod_jax.inference.inputs import Input
from ssod_jax.inference.merging import Nms, TopClass, Vote
from ssod_jax.types import SIXTEEN_BITS, PixelRange, Task


class ModelSpec(msgspec.Struct, frozen=True, kw_only=True):
    classes: tuple[str, ...]
    input: Input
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
    ranked: bool = False
    """Whether the network gives only its best candidates, best first, and not one for each place in the input."""
    object_sizes: tuple[float, float] | None = None
    """Scoring ignores objects whose longer side, in pixels, lies outside this range."""
    false_share: float | None = None
    """If set, the threshold is chosen to keep to this share of false detections, and not for the best F1."""
    pixel_range: PixelRange | None = SIXTEEN_BITS
    """The run's `data.pixel_range`. None if it met no deep image, and then each is scaled by its own values."""

    @property
    def task(self) -> Task:
        return self.merge.task
