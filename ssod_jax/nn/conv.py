"""The project's one convolution, and the choice of how it runs."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.nn.initializers import Initializer
from jaxtyping import Array, Float

from ssod_jax.nn.compute import PORTABLE, Compute
from ssod_jax.nn.matmul_conv import matmul_conv

TINY_MAP = 14 * 14
FEW_CHANNELS = 16
"""With fewer, laying out the windows costs more than the product saves."""

he_normal = nn.initializers.variance_scaling(2.0, "fan_in", "normal")


@partial(jax.jit, static_argnums=(2, 3, 4), inline=True)  # Layers of one shape are then traced once.
def convolve(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k c f"], stride: int, padding: int, compute: Compute
) -> Float[Array, "b y x f"]:
    """Chooses between the native convolution and a matrix product.

    XLA's CPU convolution is slow on 1×1 kernels and tiny maps, and has no bfloat16. A GPU's is quick, but XLA spends
    seconds tuning it for each new shape, so there 1×1 kernels and tiny maps avoid it to compile sooner.
    """
    size, _, channels, features = kernel.shape
    x, pointwise = x.astype(compute.activations), size == 1 and padding == 0
    precision = "highest" if compute.dtype == jnp.float32 else None  # Or a GPU would round float32 to 10 bits.
    if compute != PORTABLE:
        if pointwise and features == 1:
            return (x[:, ::stride, ::stride] * kernel[0, 0, :, 0].astype(x.dtype)).sum(axis=-1, keepdims=True)
        if pointwise and compute.accelerator:
            return jnp.matmul(x[:, ::stride, ::stride], kernel[0, 0].astype(x.dtype), precision=precision)
        pays = x.shape[1] * x.shape[2] <= TINY_MAP or (compute.matmul and compute.dtype == jnp.bfloat16)
        if pointwise or (pays and channels >= FEW_CHANNELS):
            return matmul_conv(x.astype(jnp.float32), kernel, stride, padding, compute.dtype).astype(x.dtype)
    layout, margins = ("NHWC", "HWIO", "NHWC"), [(padding, padding)] * 2
    return lax.conv_general_dilated(
        x, kernel.astype(x.dtype), (stride, stride), margins, dimension_numbers=layout, precision=precision
    )


class Conv(nn.Module):
    features: int
    kernel: int
    stride: int = 1
    padding: int | None = None
    """Half the kernel by default, on both sides: `SAME` would shift a strided convolution."""
    use_bias: bool = False
    kernel_init: Initializer = he_normal
    bias_init: Initializer = nn.initializers.zeros
    compute: Compute = PORTABLE

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b y x f"]:
        kernel = self.param("kernel", self.kernel_init, (self.kernel, self.kernel, x.shape[-1], self.features))
        y = convolve(x, kernel, self.stride, self.kernel // 2 if self.padding is None else self.padding, self.compute)
        return y + self.param("bias", self.bias_init, (self.features,)).astype(y.dtype) if self.use_bias else y
