"""What a backbone gives a detector."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
from jaxtyping import Array, Float

from ssod_jax.errors import UserError


class Frozen(NamedTuple):
    """What the config asks to keep as it is. Nothing is, if the weights start out random."""

    stages: int = 0
    """Counts the stem: 2 is it and the first stage."""
    norms: bool = False


class Backbone(nn.Module):
    """Turns images into feature maps. A subclass writes `__call__`, and overrides the rest where it differs."""

    frozen: Frozen = Frozen()

    strides: ClassVar[tuple[int, ...]] = (8, 16, 32)
    """Of its maps, finest first, each twice the one before. A map has `ceil(side / stride)` cells a side."""
    pixel_mean = (0.485, 0.456, 0.406)
    pixel_std = (0.229, 0.224, 0.225)
    """Of RGB from 0 to 1. Images are standardised by these, unless the weights' `config.json` names others."""
    storable = False
    """Whether it has `features(images)`, the costly part that gives its last map, and can be called with that map as
    a third argument. While all of it is frozen, that map can then be computed once for each image."""

    def __call__(self, images: Float[Array, "b h w 3"], train: bool) -> list[Float[Array, "b _ _ _"]]:
        raise NotImplementedError

    def published_weights(self) -> dict[str, str]:
        """Hugging Face models or files, by the word that `model.weights` may give instead. "auto" is the usual one."""
        return {"auto": "none"}

    def load(self, weights: str) -> dict[str, Any]:
        """Its Flax collections, from the Hugging Face model or the file that `model.weights` names."""
        raise UserError(f"{type(self).__name__} has no `load` to read {weights} with. Set model.weights=none.")

    def is_frozen(self, path: tuple[str, ...]) -> bool:
        """Whether `self.frozen` covers the parameter at this path, which then never changes."""
        return False

    def safe_learning_rate(self) -> float:
        """The most that its trained weights tolerate."""
        return 3e-4
