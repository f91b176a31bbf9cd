"""What each window should answer, and the box that its answer stands for."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from ssod_jax.boxes import AnyArray, from_centres
from ssod_jax.inference.inputs import Slide

BACKGROUND, IGNORED = -1, -2
SIZE_MARGINS = (0.9, 1.1)
"""Training reaches past the range of sizes by these factors, so that its ends are not borderline cases."""
SIZE_DOUBT = (0.75, 2.0)
"""Only beyond these factors is an object so far out of range that it counts as background."""
NEAR_MISS_STRIDES, NEAR_MISS_SHARE = 1.5, 0.35
"""A window this near an object, in strides or as a share of its size, is too like a hit to be called background."""


@dataclass(frozen=True)
class Windows:
    window: int
    stride: int
    object_sizes: tuple[float, float]

    @property
    def trained_sizes(self) -> Float[np.ndarray, "2"]:
        return np.multiply(self.object_sizes, SIZE_MARGINS)

    def span(self, count: int) -> int:
        return Slide(self.window, self.stride).span(count)

    def targets(
        self,
        count: int,
        centres: Float[np.ndarray, "n 2"],
        sizes: Float[np.ndarray, "n 2"],
        labels: Int[np.ndarray, " n"],
        wanted: Bool[np.ndarray, " n"],
    ) -> tuple[Int[np.ndarray, "count count"], Float[np.ndarray, "count count 4"]]:
        """For a square of windows: each one's label, `BACKGROUND` or `IGNORED`, and its box terms.

        A window answers for the nearest wanted object whose centre is within one stride of its own. So four windows
        answer for each object, and three of them can outvote the fourth.
        """
        if not len(labels):
            return np.full((count, count), BACKGROUND, np.int32), np.zeros((count, count, 4), np.float32)
        # Objects come first, (n, y, x), since NumPy is slow to reduce a short last axis.
        offsets = centres[..., None] - (self.window / 2 + self.stride * np.arange(count))
        away, side, (least, most) = abs(offsets), sizes.max(axis=1), self.trained_sizes
        distance = np.maximum(away[:, 1, :, None], away[:, 0, None, :])
        distance[~wanted | (side < least - 1e-3) | (side > most + 1e-3)] = np.inf
        nearest, hit = distance.argmin(axis=0), distance.min(axis=0) <= self.stride

        reach = np.maximum(sizes * np.where(wanted, NEAR_MISS_SHARE, 0.5)[:, None], NEAR_MISS_STRIDES * self.stride)
        least, most = np.multiply(self.object_sizes, SIZE_DOUBT)
        near = (away <= reach[..., None])[~wanted | (side >= least) & (side <= most)]
        answers = np.where(near[:, 1].T @ near[:, 0], IGNORED, BACKGROUND).astype(np.int32)

        terms, (rows, columns), owners = np.zeros((count, count, 4), np.float32), hit.nonzero(), nearest[hit]
        answers[hit] = labels[owners]
        terms[hit, 0] = offsets[owners, 0, columns] / (2 * self.stride)
        terms[hit, 1] = offsets[owners, 1, rows] / (2 * self.stride)
        terms[hit, 2:] = sizes[owners] / self.object_sizes[1] - 0.5
        return answers, terms

    def boxes(self, terms: Float[AnyArray, "b y x 4"], cells: Float[AnyArray, "b y x 2"]) -> Float[AnyArray, "b y x 4"]:
        """The inverse of `targets`, in the input's pixels. `cells` holds each window's column and row."""
        xp = terms.__array_namespace__()
        centres = self.window / 2 + self.stride * (cells + 2 * terms[..., :2])
        return from_centres(centres, xp.maximum((terms[..., 2:] + 0.5) * self.object_sizes[1], 1.0))
