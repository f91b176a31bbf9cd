"""Evens out a kernel's update over its directions, as the Muon optimizer does, but after Adam and with no state."""

from collections.abc import Callable

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
"""Muon's quintic. Five rounds of it bring the singular values near 1."""
ROUNDS = 5
SPREAD = 0.5
"""The root mean square of the result, a little above that of Adam's own updates."""


def orthogonalised(update: Float[Array, "*inputs f"]) -> Float[Array, "*inputs f"]:
    x = update.reshape(-1, update.shape[-1])
    tall = x.shape[0] > x.shape[1]
    x = x.T if tall else x  # So that the products are of the short side.
    x, (a, b, c) = x / (jnp.linalg.norm(x) + 1e-12), NEWTON_SCHULZ
    for _ in range(ROUNDS):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    x = x * (SPREAD * x.shape[1] ** 0.5)
    return (x.T if tall else x).reshape(update.shape)


def orthogonalise_kernels(chosen: Callable[[str], bool]) -> optax.GradientTransformation:
    """For a flat table of updates. `chosen` takes a parameter's name."""

    def update(table: dict[str, Array], _: object) -> dict[str, Array]:
        return {name: orthogonalised(u) if u.ndim > 1 and chosen(name) else u for name, u in table.items()}

    return optax.stateless(update)
