"""Convolution and its gradients as matrix products, the only CPU operation that XLA runs in bfloat16."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float


def _product(a: Float[Array, "... k"], b: Float[Array, "k n"]) -> Float[Array, "... n"]:
    rows = jnp.matmul(a.reshape(-1, a.shape[-1]), b, preferred_element_type=jnp.float32)
    return rows.reshape(*a.shape[:-1], -1)


def _outer(a: Float[Array, "... m"], b: Float[Array, "... n"]) -> Float[Array, "m n"]:
    """The sum over positions of the outer products."""
    return _product(a.reshape(-1, a.shape[-1]).T, b.reshape(-1, b.shape[-1]))


def _windows(x: Float[Array, "b h w c"], size: int, stride: int, padding: int) -> Float[Array, "b y x window"]:
    """Each output position's window, laid along the last axis."""
    if x.dtype == jnp.bfloat16:  # XLA would widen it to float32 to copy it; integers it copies as they are.
        return _windows(x.view(jnp.uint16), size, stride, padding).view(jnp.bfloat16)
    x = jnp.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    batch, height, width, channels = x.shape
    shifted = [
        lax.slice(x, (0, i, j, 0), (batch, height - size + i + 1, width - size + j + 1, channels), (1, stride, stride, 1))
        for i in range(size)
        for j in range(size)
    ]
    return jnp.concatenate(shifted, axis=-1)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4))
def matmul_conv(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k c f"], stride: int, padding: int, dtype: Any
) -> Float[Array, "b y x f"]:
    """Takes and gives float32, and multiplies in `dtype`."""
    return _forward(x, kernel, stride, padding, dtype)[0]


def _forward(x: Array, kernel: Array, stride: int, padding: int, dtype: Any) -> tuple[Array, tuple[Array, Array]]:
    x, kernel = x.astype(dtype), kernel.astype(dtype)
    return _product(_windows(x, len(kernel), stride, padding), kernel.reshape(-1, kernel.shape[-1])), (x, kernel)


def _backward(stride: int, padding: int, dtype: Any, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = saved
    size, _, channels, features = kernel.shape
    dy = dy.astype(dtype)
    if stride == 1:
        # The windows of dy serve both gradients, so those of x need not be kept.
        windows = _windows(dy, size, 1, size - 1 - padding)
        dx = _product(windows, kernel[::-1, ::-1].transpose(0, 1, 3, 2).reshape(-1, channels))
        return dx, _outer(x, windows).reshape(channels, size, size, features).transpose(1, 2, 0, 3)[::-1, ::-1]
    gather = partial(_windows, size=size, stride=stride, padding=padding)
    scatter = jax.linear_transpose(gather, jax.ShapeDtypeStruct(x.shape, jnp.float32))
    (dx,) = scatter(_product(dy, kernel.reshape(-1, features).T))
    return dx, _outer(gather(x), dy).reshape(kernel.shape)


matmul_conv.defvjp(_forward, _backward)
