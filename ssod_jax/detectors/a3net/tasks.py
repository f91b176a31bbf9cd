"""A3Net as the shared trainer, evaluator and exporter see it: one network, put to detection or to recognition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ssod_jax.boxes import sizes
from ssod_jax.detectors.a3net.crops import CropSampler
from ssod_jax.detectors.a3net.distortion import Distortion
from ssod_jax.detectors.a3net.layers import total_window
from ssod_jax.detectors.a3net.mining import cut_squares, worst_blocks
from ssod_jax.detectors.a3net.network import KernelPyramid
from ssod_jax.detectors.a3net.patches import PatchSampler, Recipe
from ssod_jax.detectors.a3net.windows import BACKGROUND, Windows
from ssod_jax.detectors.base import Detector, Path
from ssod_jax.types import Batch, Example

YES = 0.9
"""A classifier's target, and minus this for no. It stops short of the sine's crest, where learning would stall."""
BOX_TERMS = 4


def squared_error(outputs: Float[Array, "..."], truth: Bool[Array, "..."]) -> Float[Array, "..."]:
    return jnp.square(outputs - jnp.where(truth, YES, -YES))


def class_error(outputs: Float[Array, "... classes"], labels: Int[Array, "..."]) -> Float[Array, "..."]:
    """The classifiers are independent: there is no softmax."""
    return squared_error(outputs, labels[..., None] == jnp.arange(outputs.shape[-1])).sum(axis=-1)


@dataclass(frozen=True)
class A3Net(Detector):
    module: KernelPyramid
    distortion: Distortion

    def is_class_output(self, path: Path) -> bool:
        return path[0] == "outputs"


@dataclass(frozen=True)
class Recogniser(A3Net):
    """The image is one window, and the outputs are the classifiers."""

    per_sample: int
    cache_mb: int

    def sampler(self, examples: Sequence[Example], *, augment: bool) -> CropSampler:
        distortion = self.distortion if augment else Distortion()
        return CropSampler(examples, total_window(self.module.layers), self.per_sample, distortion, self.cache_mb)

    def loss(self, outputs: Float[Array, "b n 1 1 classes"], batch: Batch) -> dict[str, Float[Array, ""]]:
        return {"class_loss": class_error(outputs[..., 0, 0, :], batch["labels"]).mean()}

    def decode(self, outputs: Float[Array, "b 1 1 classes"]) -> dict[str, Array]:
        scores, side = (outputs[:, 0] + 1) / 2, total_window(self.module.layers)
        return {"boxes": jnp.zeros_like(scores[..., :1]) + np.array([0, 0, side, side], np.float32), "scores": scores}


@dataclass(frozen=True)
class Finder(A3Net):
    """Each window's outputs are x0, y0, w, h and P, and then the classifiers."""

    windows: Windows
    recipe: Recipe
    box_weight: float
    background_weight: float

    def sampler(self, examples: Sequence[Example], *, augment: bool) -> PatchSampler:
        if not augment:
            recipe = replace(self.recipe, background=0.5, hard_negatives=0, scene=self.recipe.block)
            return PatchSampler(examples, self.windows, recipe, Distortion())
        sampler = PatchSampler(examples, self.windows, self.recipe, self.distortion)
        sampler.require_objects()
        return sampler

    def mine(self, forward: Callable[[Array], Array], batch: Batch) -> Batch:
        """Adds the patches of the scenes that the network gets most wrong. Only those cost a backward pass."""
        if "scene_image" not in batch:
            return batch
        rows, block, windows = len(batch["image"]), self.recipe.block, self.windows
        errors = self._errors(forward(batch["scene_image"]), batch["scene_labels"])
        starts = worst_blocks(errors, block, rows * self.recipe.hard_negatives)
        mined = {
            "image": cut_squares(batch["scene_image"], starts, windows.stride, windows.span(block)),
            "labels": cut_squares(batch["scene_labels"], starts, 1, block),
            "terms": cut_squares(batch["scene_terms"], starts, 1, block),
        }
        by_row = jax.tree.map(lambda patches: patches.reshape(rows, -1, *patches.shape[1:]), mined)
        return {key: jnp.concatenate([batch[key], patches], axis=1) for key, patches in by_row.items()}

    def _errors(self, outputs: Float[Array, "... outputs"], labels: Int[Array, "..."]) -> Float[Array, "..."]:
        presence = squared_error(outputs[..., BOX_TERMS], labels >= 0)
        weights = (labels >= 0) + self.background_weight * (labels == BACKGROUND)
        return weights * (presence + class_error(outputs[..., BOX_TERMS + 1 :], labels))

    def loss(self, outputs: Float[Array, "b n y x outputs"], batch: Batch) -> dict[str, Float[Array, ""]]:
        box_errors = (batch["labels"] >= 0) * jnp.square(outputs[..., :BOX_TERMS] - batch["terms"]).sum(axis=-1)
        return {
            "class_loss": self._errors(outputs, batch["labels"]).mean(),
            "box_loss": self.box_weight * box_errors.mean(),
        }

    def decode(self, outputs: Float[Array, "b y x outputs"]) -> dict[str, Array]:
        """A score is the geometric mean of P and a classifier, each taken from -1..1 to 0..1."""
        shares, rows = (outputs[..., BOX_TERMS:] + 1) / 2, outputs.shape[0]
        scores = jnp.sqrt(jnp.maximum(shares[..., :1] * shares[..., 1:], 0))
        # Unlike `arange`, an iota can be exported with its length left open.
        cells = [jax.lax.broadcasted_iota(np.float32, (*outputs.shape[:3], 1), axis) for axis in (2, 1)]
        boxes = self.windows.boxes(outputs[..., :BOX_TERMS], jnp.concatenate(cells, axis=-1))
        return {"boxes": boxes.reshape(rows, -1, 4), "scores": scores.reshape(rows, -1, scores.shape[-1])}

    def matchable(self, example: Example) -> Bool[np.ndarray, " n"]:
        """Those whose size is in range."""
        sides = sizes(example.boxes).max(axis=1)
        return (sides >= self.windows.object_sizes[0]) & (sides <= self.windows.object_sizes[1])
