"""The project's one convolution, and the choice of how it runs."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.nn.initializers import Initializer
from jaxtyping import Array, Float

from ssod_jax.boxes import AnyArray
from ssod_jax.nn.kernels.compute import PORTABLE, Compute, product_precision
from ssod_jax.nn.kernels.depthwise import depthwise_conv
from ssod_jax.nn.kernels.matmul import Kernel, Map, matmul_conv
from ssod_jax.nn.kernels.winograd import winograd_conv

TINY_MAP = 14 * 14
FEW_CHANNELS, FEW_STRIDED_FEATURES = 16, 48
"""With fewer, laying out the windows costs more than the product saves."""
MANY_CHANNELS = 256
"""With this many, the products are quicker than the native convolution in float32 too."""
WINOGRAD_POSITIONS, WINOGRAD_WORK = 512, 24_000_000
"""With fewer positions in a batch, changing the kernel's basis costs too much. With less work for each tap, changing
the map's does."""

he_normal = nn.initializers.variance_scaling(2.0, "fan_in", "normal")


@partial(jax.jit, static_argnums=(2, 3, 4), inline=True)  # Layers of one shape are then traced once.
def convolve(x: Map, kernel: Kernel, stride: int, padding: int, compute: Compute) -> Map:
    """Chooses between the native convolution and other forms of it. A kernel of one channel on many is depthwise.

    XLA's CPU convolution is slow on 1×1 kernels and tiny maps, and has no bfloat16. A GPU's is quick, but XLA spends
    seconds tuning it for each new shape, so there 1×1 kernels and tiny maps avoid it to compile sooner.
    """
    x, (size, _, channels, features) = x.astype(compute.activations), kernel.shape
    depthwise, pointwise = channels < x.shape[-1], size == 1 and padding == 0
    if compute.matmul and depthwise:
        return depthwise_conv(x, kernel, stride, padding)
    if compute.matmul and (channels, stride, size % 4, padding, x.shape[2] % 2) == (3, 2, 3, size // 2, 0):
        return _stem_on_pairs(x, kernel, compute)
    if compute.matmul and compute.dtype == jnp.float32 and (size, stride, padding) == (3, 1, 1):
        least = max(WINOGRAD_POSITIONS, WINOGRAD_WORK / channels / features)
        if min(channels, features) >= FEW_CHANNELS and x.size // x.shape[-1] >= least:
            return winograd_conv(x, kernel)
    if compute != PORTABLE and not depthwise:
        if pointwise and features == 1:
            return (x[:, ::stride, ::stride] * kernel[0, 0, :, 0].astype(x.dtype)).sum(axis=-1, keepdims=True)
        if pointwise and compute.accelerator:
            weights = kernel[0, 0].astype(x.dtype)
            return jnp.matmul(x[:, ::stride, ::stride], weights, precision=product_precision(compute.dtype))
        half = compute.matmul and compute.dtype == jnp.bfloat16
        pays = x.shape[1] * x.shape[2] <= TINY_MAP or (half and (stride == 1 or features >= FEW_STRIDED_FEATURES))
        if pointwise or (pays and channels >= FEW_CHANNELS) or (compute.matmul and channels >= MANY_CHANNELS):
            return matmul_conv(x.astype(jnp.float32), kernel, stride, padding, compute.dtype).astype(x.dtype)
    return _native(x, kernel, (stride, stride), [(padding, padding)] * 2, compute)


def _native(x: Map, kernel: Kernel, strides: tuple[int, int], margins: list[tuple[int, int]], compute: Compute) -> Map:
    return lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        strides,
        margins,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
        precision=product_precision(compute.dtype),
    )


def space_to_depth(x: Float[AnyArray, "b h w c"], height: int, width: int) -> Float[AnyArray, "b y x block"]:
    """Lays each block of pixels along the last axis, row by row, and drops what is left over at the edges.

    Done to an input and to its kernel, it gives the same convolution with a smaller stride over more channels.

    >>> import numpy as np
    >>> space_to_depth(np.arange(8).reshape(1, 2, 4, 1), 2, 2).tolist()
    [[[[0, 1, 4, 5], [2, 3, 6, 7]]]]
    """
    batch, rows, columns = len(x), x.shape[1] // height, x.shape[2] // width
    x = x[:, : rows * height, : columns * width].reshape(batch, rows, height, columns, -1)
    return x.swapaxes(2, 3).reshape(batch, rows, columns, -1)


def kernel_to_depth(kernel: Kernel, height: int, width: int) -> Kernel:
    return space_to_depth(kernel.transpose(3, 0, 1, 2), height, width).transpose(1, 2, 3, 0)


def _stem_on_pairs(x: Map, kernel: Kernel, compute: Compute) -> Map:
    """A first layer of stride 2 runs twice as fast on six channels, two pixels side by side, as on three."""
    size, pairs = len(kernel), (len(kernel) + 1) // 2
    kernel = kernel_to_depth(jnp.pad(kernel, ((0, 0), (1, 0), (0, 0), (0, 0))), 1, 2)
    margins = [(size // 2, size // 2), (pairs // 2, pairs // 2 - 1)]
    return _native(space_to_depth(x, 1, 2), kernel, (2, 1), margins, compute)


class Conv(nn.Module):
    features: int
    kernel: int
    stride: int = 1
    padding: int | None = None
    """Half the kernel by default, on both sides: `SAME` would shift a strided convolution."""
    depthwise: bool = False
    """Whether each channel is filtered by itself."""
    use_bias: bool = False
    kernel_init: Initializer = he_normal
    bias_init: Initializer = nn.initializers.zeros
    compute: Compute = PORTABLE

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b y x f"]:
        shape = self.kernel, self.kernel, 1 if self.depthwise else x.shape[-1], self.features
        kernel = self.param("kernel", self.kernel_init, shape)
        y = convolve(x, kernel, self.stride, self.kernel // 2 if self.padding is None else self.padding, self.compute)
        return y + self.param("bias", self.bias_init, (self.features,)).astype(y.dtype) if self.use_bias else y
