"""Hard negatives, chosen inside the batch, so that what the loader makes depends only on the seed and the step."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def worst_blocks(errors: Float[Array, "b y x"], block: int, count: int) -> Int[Array, "count 3"]:
    """The scene, row and column at which the squares of windows with the most error start, one for each peak."""
    totals = nn.avg_pool(errors[..., None], (block, block))
    peaks = jnp.where(totals >= nn.max_pool(totals, (3, 3), padding="SAME"), totals, -1)[..., 0]
    return jnp.stack(jnp.unravel_index(jax.lax.top_k(peaks.ravel(), count)[1], peaks.shape), axis=-1)


def cut_squares(scenes: Array, starts: Int[Array, "count 3"], step: int, side: int) -> Array:
    """From `scenes` (b, h, w, ...), the squares whose rows and columns start at `step` times those given."""
    rest = scenes.shape[3:]

    def cut(start: Int[Array, "3"]) -> Array:
        corner: list[Array | int] = [start[0], start[1] * step, start[2] * step, *[0] * len(rest)]
        return jax.lax.dynamic_slice(scenes, corner, (1, side, side, *rest))[0]

    return jax.vmap(cut)(starts)
