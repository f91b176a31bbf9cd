"""Convolution and its gradients as matrix products, the only CPU operation that XLA runs in bfloat16.

The products are quick, so the cost lies in arranging their operands. Of the three arrangements here, one copies each
activation `k` times and rearranges the kernel; one copies it `k²` times and leaves the kernel as it is; and one, for
layers with few outputs, copies only those.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ssod_jax.nn.kernels.compute import product_precision

Map = Float[Array, "b _ _ _"]
Kernel = Float[Array, "k k c f"]

NARROW = 8
"""XLA has no bfloat16 kernel for a matrix that is nearly a vector."""
MANY_POSITIONS, MANY_VALUES = 2048, 2_000_000


def _product(a: Float[Array, "... k"], b: Float[Array, "k n"]) -> Float[Array, "... n"]:
    rows = a.reshape(-1, a.shape[-1])
    if min(*rows.shape, *b.shape) < NARROW:
        rows, b = rows.astype(jnp.float32), b.astype(jnp.float32)
    precision = product_precision(rows.dtype)
    return jnp.matmul(rows, b, precision=precision, preferred_element_type=jnp.float32).reshape(*a.shape[:-1], -1)


def _channels_first(x: Map) -> Float[Array, "c positions"]:
    """XLA folds a matrix's transpose into the product. That is free in float32, but slow in bfloat16, where the map
    is transposed before it is flattened."""
    if x.dtype == jnp.float32:
        return x.reshape(-1, x.shape[3]).T
    return _copied(lambda x: x.transpose(3, 0, 1, 2).reshape(x.shape[3], -1), x)


def _over_positions(x: Map, dy: Map) -> Float[Array, "c f"]:
    """The sum of each position's outer product. In float32 XLA reads down the whole of both maps for each block of
    the result, so large ones go a row at a time, which stays in the cache. Several devices would confer on each row."""

    def product(x: Map, dy: Map) -> Float[Array, "c f"]:
        return _product(_channels_first(x), dy.reshape(-1, dy.shape[3]))

    def add_row(row: Array, total: Array) -> Array:
        return total + product(*(lax.dynamic_slice_in_dim(each, row, 1, axis=1) for each in (x, dy)))

    large = x.size // x.shape[3] >= MANY_POSITIONS and x.size + dy.size >= MANY_VALUES
    if large and x.dtype == jnp.float32 and x.shape[1] > 1 and jax.device_count() == 1:
        return lax.fori_loop(np.uint32(0), np.uint32(x.shape[1]), add_row, jnp.zeros((x.shape[3], dy.shape[3])))
    return product(x, dy)


def _copied(copy: Callable[[Array], Array], x: Array) -> Array:
    """XLA widens bfloat16 to float32 to move it, but moves integers as they are."""
    return copy(x.view(jnp.uint16)).view(x.dtype) if x.dtype == jnp.bfloat16 else copy(x)


def shifts(x: Array, axis: int, size: int, stride: int, padding: int) -> list[Array]:
    """What each of a kernel's `size` taps sees along one axis."""
    x = jnp.pad(x, [(padding, padding) if each == axis else (0, 0) for each in range(x.ndim)])
    return [lax.slice_in_dim(x, tap, x.shape[axis] - size + tap + 1, stride, axis) for tap in range(size)]


def _strips(x: Map, size: int, stride: int, padding: int, axis: int = 2) -> Map:
    """Each position's neighbours along one axis, side by side in the channels."""
    return _copied(lambda x: jnp.concatenate(shifts(x, axis, size, stride, padding), axis=-1), x)


def _windows(x: Map, size: int, stride: int, padding: int) -> Map:
    return _copied(lambda x: _strips(_strips(x, size, stride, padding), size, stride, padding, axis=1), x)


def _row_by_row(strips: Map, kernel: Kernel, padding: int) -> Map:
    """One product for each row of the kernel, shifted into place and summed."""
    parts = (_product(strips, row.reshape(-1, row.shape[-1])) for row in kernel)
    return sum(shifts(part, 1, len(kernel), 1, padding)[tap] for tap, part in enumerate(parts))  # type: ignore[return-value]


def _by_strips(x: Map, kernel: Kernel, stride: int) -> bool:
    """Whether the activations outweigh the kernel, so that it pays to copy them less."""
    return stride == 1 and x.size > kernel[0, 0].size


def _by_outputs(x: Map, kernel: Kernel, stride: int) -> bool:
    size, _, channels, features = kernel.shape
    return _by_strips(x, kernel, stride) and size > 1 and size * features <= channels


def _tap_by_tap(x: Map, kernel: Kernel, padding: int) -> Map:
    """One product for all of the kernel's taps, whose parts are shifted into place and summed."""
    size, _, channels, features = kernel.shape
    parts = _product(x, kernel.transpose(2, 0, 1, 3).reshape(channels, -1))
    parts = lax.optimization_barrier(jnp.pad(parts, ((0, 0), (padding, padding), (padding, padding), (0, 0))))
    taps = [tap for row in shifts(parts, 1, size, 1, 0) for tap in shifts(row, 2, size, 1, 0)]
    return sum(tap[..., number * features : (number + 1) * features] for number, tap in enumerate(taps))  # type: ignore[return-value]


@partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4))
def matmul_conv(x: Map, kernel: Kernel, stride: int, padding: int, dtype: Any) -> Map:
    """Takes and gives float32, and multiplies in `dtype`."""
    return _forward(x, kernel, stride, padding, dtype)[0]


def _forward(x: Map, kernel: Kernel, stride: int, padding: int, dtype: Any) -> tuple[Map, tuple[Map, Kernel]]:
    x, kernel = x.astype(dtype), kernel.astype(dtype)
    if _by_outputs(x, kernel, stride):
        return _tap_by_tap(x, kernel, padding), (x, kernel)
    if _by_strips(x, kernel, stride):
        return _row_by_row(_strips(x, len(kernel), 1, padding), kernel, padding), (x, kernel)
    return _product(_windows(x, len(kernel), stride, padding), kernel.reshape(-1, kernel.shape[-1])), (x, kernel)


def _backward(stride: int, padding: int, dtype: Any, saved: tuple[Map, Kernel], dy: Map) -> tuple[Map, Kernel]:
    (x, kernel), dy = saved, dy.astype(dtype)
    size, _, channels, features = kernel.shape
    margin = size - 1 - padding
    if (size, stride, padding, dtype) == (1, 1, 0, jnp.float32):
        return _product(dy, kernel[0, 0].T), _over_positions(x, dy)[None, None]
    if _by_outputs(x, kernel, stride):
        windows = _windows(dy, size, 1, margin)
        dx = _product(windows, kernel[::-1, ::-1].swapaxes(2, 3).reshape(-1, channels))
        dkernel = _over_positions(windows, x)
        return dx, dkernel.reshape(size, size, features, channels).swapaxes(2, 3)[::-1, ::-1]
    if _by_strips(x, kernel, stride):
        strips = _strips(dy, size, 1, margin)  # These serve both gradients.
        dx = _row_by_row(strips, kernel[::-1, ::-1].swapaxes(2, 3), margin)
        rows = _copied(lambda x: jnp.concatenate(shifts(x.transpose(3, 0, 1, 2), 2, size, 1, padding)), x)
        dkernel = _product(rows.reshape(size * channels, -1), strips.reshape(-1, size * features))
        return dx, dkernel.reshape(size, channels, size, features).swapaxes(1, 2)[:, ::-1]
    gather = partial(_windows, size=size, stride=stride, padding=padding)
    if dtype == jnp.float32:
        dwindows = _product(dy, kernel.reshape(-1, features).T)
    else:
        dwindows = _product(kernel.reshape(-1, features), _channels_first(dy))
        dwindows = dwindows.reshape(-1, *dy.shape[:3]).transpose(1, 2, 3, 0)
    (dx,) = jax.linear_transpose(gather, jax.ShapeDtypeStruct(x.shape, jnp.float32))(dwindows)
    return dx, _over_positions(gather(x), dy).reshape(kernel.shape)


matmul_conv.defvjp(_forward, _backward)
