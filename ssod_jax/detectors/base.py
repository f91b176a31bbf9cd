"""What a detector family gives the shared trainer, evaluator, predictor and exporter."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeAlias

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Bool, Float

from ssod_jax.data.pipeline import Sampler
from ssod_jax.inference.spec import ModelSpec
from ssod_jax.types import Batch, Example

Variables: TypeAlias = dict[str, Any]
"""Flax collections: "params", and "batch_stats" where there is BatchNorm."""

Path: TypeAlias = tuple[str, ...]
"""The keys that lead to one array within a collection."""


class Detector(Hashable, Protocol):
    @property
    def spec(self) -> ModelSpec:
        """The input it needs, how its candidates merge, and which score judges it."""

    @property
    def module(self) -> nn.Module:
        """Called as `module(images, train=...)` on uint8 pixels. It normalises them itself."""

    def sampler(self, examples: Sequence[Example], *, augment: bool) -> Sampler:
        """Makes training samples or, without `augment`, the samples for the validation loss."""

    def mine(self, forward: Callable[[Array], Any], batch: Batch) -> Batch:
        """Chooses what to train on by looking at the network's outputs. `forward(images)` carries no gradient."""

    def loss(self, outputs: Any, batch: Batch) -> dict[str, Float[Array, ""]]:
        """Named, weighted terms. Their sum is minimised."""

    def decode(self, outputs: Any) -> dict[str, Array]:
        """Candidates: "boxes" (b, n, 4) in the input's pixels, and "scores" (b, n, classes) from 0 to 1."""

    def maps(self, outputs: Any) -> dict[str, Array]:
        """Whatever is worth drawing: "mask" as logits (b, h, w, classes + 1), and heat maps (b, h, w)."""

    def pretrained(self) -> Variables:
        """The part of the variables that starts from trained weights. May be empty."""

    def rate_scale(self, path: Path) -> float:
        """This parameter's multiple of the learning rate. Zero freezes it."""

    def is_class_output(self, path: Path) -> bool:
        """Whether this parameter must start afresh when the classes change."""

    def matchable(self, example: Example) -> Bool[np.ndarray, " n"]:
        """Which of the objects its anchors or its grid can match."""


Builder: TypeAlias = Callable[..., Detector]
"""`build(config, classes, compute)`. The `ConfigDict` goes no further than this."""
