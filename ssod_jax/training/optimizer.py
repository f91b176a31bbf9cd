"""The optimizer that a config names, with the clipping, weight decay and rate groups that go round any of them."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from ssod_jax.registry import OPTIMIZERS, Part

NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
"""Muon's quintic (Jordan et al., 2024). Five rounds of it bring the singular values near 1."""
ROUNDS = 5
SPREAD = 0.5
"""The root mean square of an orthogonal update, a little above that of Adam's own."""


def orthogonalised(update: Float[Array, "*inputs f"]) -> Float[Array, "*inputs f"]:
    x = update.reshape(-1, update.shape[-1])
    tall = x.shape[0] > x.shape[1]
    x = x.T if tall else x  # So that the products are of the short side.
    x, (a, b, c) = x / (jnp.linalg.norm(x) + 1e-12), NEWTON_SCHULZ
    identity = jnp.eye(len(x))

    def one_round(_: int, carried: tuple[Array, Array]) -> tuple[Array, Array]:
        """On the Gram matrix, so that the long side is multiplied only twice in all."""
        gram, so_far = carried
        factor = a * identity + b * gram + c * gram @ gram
        return factor @ gram @ factor, factor @ so_far

    x = jax.lax.fori_loop(0, ROUNDS, one_round, (x @ x.T, identity))[1] @ x
    x = x * (SPREAD * x.shape[1] ** 0.5)
    return (x.T if tall else x).reshape(update.shape)


def _each(change: Callable[[str, Array], Array]) -> optax.GradientTransformation:
    return optax.stateless(lambda updates, _: {name: change(name, update) for name, update in updates.items()})


@OPTIMIZERS.register("adamw")
def _adamw(learning_rate: Array, b1: float = 0.9, b2: float = 0.999) -> optax.GradientTransformation:
    return optax.adam(learning_rate, b1, b2)  # Every optimizer gets its weight decay from `complete`.


def complete(
    part: Part,
    learning_rate: Float[Array, ""] | float,
    rate_scales: Mapping[str, float],
    clip_norm: float = 0.0,
    weight_decay: float = 0.0,
    orthogonal: bool = False,
) -> optax.GradientTransformation:
    """For a flat table of parameters, of which `rate_scales` gives each one's multiple of the rate.

    The rate may be traced, so that one compiled step serves every schedule. The state is the chosen optimizer's alone.
    """
    chosen = part(learning_rate=learning_rate, weight_decay=0.0)

    def evened(name: str, update: Array) -> Array:
        """As Muon does, but after the optimizer. A pretrained backbone, on its lower rate, keeps plain updates."""
        wanted = orthogonal and update.ndim > 1 and rate_scales[name] == 1
        with jax.default_matmul_precision("highest"):  # The rounds magnify any rounding.
            return learning_rate * orthogonalised(update) if wanted else update

    before = optax.clip_by_global_norm(clip_norm) if clip_norm else optax.identity()
    after = optax.chain(
        _each(evened),
        optax.add_decayed_weights(
            -learning_rate * weight_decay, lambda table: {n: a.ndim > 1 for n, a in table.items()}
        ),
        _each(lambda name, update: rate_scales[name] * update),
    )

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        gradients, _ = before.update(gradients, before.init(params))
        updates, state = chosen.update(gradients, state, params)
        return after.update(updates, after.init(params), params)[0], state

    return optax.GradientTransformation(chosen.init, update)
