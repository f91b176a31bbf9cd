"""3×3 convolution and its gradients by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016): a quarter of the products.

A tile of 4×4 outputs reads 6×6 inputs. In another basis, the convolution is 36 matrix products that are independent
of each other. The changes of basis magnify rounding about tenfold, which float32 can bear and bfloat16 cannot.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ssod_jax.nn.kernels.matmul import Kernel, Map, shifts

Spectrum = Float[Array, "36 tiles c"]

TILE = 4
_POINTS = np.array([0, 1, -1, 2, -2])
"""A convolution is a product of polynomials. They are evaluated here and at infinity, multiplied, and interpolated."""


def _evaluation(terms: int) -> Float[np.ndarray, "6 terms"]:
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_OF_OUTPUTS = _evaluation(TILE)
_OF_INPUTS = np.linalg.inv(_evaluation(TILE + 2)).T
_OF_KERNEL = np.kron(_evaluation(3), _evaluation(3)).astype(np.float32)


def _mixed(matrix: np.ndarray, parts: Sequence[Array]) -> Array:
    """`matrix @ stack(parts)`, as one loop. A product of so few terms would spend its time copying."""
    columns = matrix.T.astype(np.float32).reshape(len(parts), -1, *[1] * parts[0].ndim)
    return sum(column * part for column, part in zip(columns, parts, strict=True))  # type: ignore[return-value]


def _to_spectrum(x: Map, basis: np.ndarray) -> Spectrum:
    side = basis.shape[1]
    margins = [((side - TILE) // 2, (side - TILE) // 2 + -length % TILE) for length in x.shape[1:3]]
    x = jnp.pad(x, [(0, 0), *margins, (0, 0)])
    for _ in range(2):  # Columns and then rows: the new axis in front moves the rows to where the columns were.
        x = _mixed(basis, shifts(lax.optimization_barrier(x), 2, side, TILE, 0))
    return x.reshape(len(_OF_KERNEL), -1, x.shape[-1])


def _to_map(y: Spectrum, like: Map) -> Map:
    batch, height, width, _ = like.shape
    rows, columns = -(-height // TILE), -(-width // TILE)
    y = y.reshape(TILE + 2, TILE + 2, batch, rows, columns, -1)
    y = lax.optimization_barrier(_mixed(_OF_OUTPUTS.T, list(y)))
    y = _mixed(_OF_OUTPUTS.T, list(y.swapaxes(0, 1))).transpose(2, 3, 1, 4, 0, 5)
    return lax.optimization_barrier(y.reshape(batch, rows * TILE, columns * TILE, -1)[:, :height, :width])


@jax.custom_vjp
def winograd_conv(x: Map, kernel: Kernel) -> Map:
    """With a stride and a padding of 1."""
    return _forward(x, kernel)[0]


def _forward(x: Map, kernel: Kernel) -> tuple[Map, tuple[Spectrum, Kernel]]:
    spectrum = _to_spectrum(x, _OF_INPUTS)
    weights = (_OF_KERNEL @ kernel.reshape(9, -1)).reshape(-1, *kernel.shape[2:])
    return _to_map(spectrum @ weights, x), (spectrum, kernel)


def _backward(saved: tuple[Spectrum, Kernel], dy: Map) -> tuple[Map, Kernel]:
    spectrum, kernel = saved
    dweights = jnp.einsum("ptc,ptf->pcf", spectrum, _to_spectrum(dy, _OF_OUTPUTS))
    dkernel = (_OF_KERNEL.T @ dweights.reshape(len(dweights), -1)).reshape(kernel.shape)
    return _forward(dy, kernel[::-1, ::-1].swapaxes(2, 3))[0], dkernel


winograd_conv.defvjp(_forward, _backward)
