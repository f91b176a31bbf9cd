"""Depthwise convolution and its gradients as sums of shifted maps, each of which XLA fuses into one loop."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from ssod_jax.nn.kernels.matmul import Kernel, Map, shifts


def _taps(padded: Map, size: int, stride: int) -> list[Map]:
    # Unless the padded map is stored, XLA works out the padding, and all before it, anew for each tap.
    padded = lax.optimization_barrier(padded)
    return [tap for row in shifts(padded, 1, size, stride, 0) for tap in shifts(row, 2, size, stride, 0)]


def _weighted_sum(taps: list[Map], kernel: Kernel) -> Map:
    return sum(tap * weights for tap, weights in zip(taps, kernel.reshape(len(taps), -1), strict=True))  # type: ignore[return-value]


def _pad(x: Map, padding: int) -> Map:
    return jnp.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def depthwise_conv(x: Map, kernel: Kernel, stride: int, padding: int) -> Map:
    return _forward(x, kernel, stride, padding)[0]


def _forward(x: Map, kernel: Kernel, stride: int, padding: int) -> tuple[Map, tuple[Map, Kernel]]:
    return _weighted_sum(_taps(_pad(x, padding), len(kernel), stride), kernel), (x, kernel)


def _backward(stride: int, padding: int, saved: tuple[Map, Kernel], dy: Map) -> tuple[Map, Kernel]:
    (x, kernel), size = saved, len(saved[1])
    margins = [
        (size - 1 - padding, x.shape[axis] + padding - 1 - (dy.shape[axis] - 1) * stride, stride - 1) for axis in (1, 2)
    ]
    spread = lax.pad(dy, jnp.zeros((), dy.dtype), [(0, 0, 0), *margins, (0, 0, 0)])
    dkernel = jnp.stack([(tap * dy).sum(axis=(0, 1, 2)) for tap in _taps(_pad(x, padding), size, stride)])
    return _weighted_sum(_taps(spread, size, 1), kernel[::-1, ::-1]), dkernel.reshape(kernel.shape)


depthwise_conv.defvjp(_forward, _backward)
