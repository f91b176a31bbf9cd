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

he_normal = nn.initializers.variance_scaling(2.0, "fan_in", "normal")


@partial(jax.jit, static_argnums=(2, 3, 4), inline=True)  # Layers of one shape are then traced once.
def convolve(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k c f"], stride: int, padding: int, compute: Compute
) -> Float[Array, "b y x f"]:
    """XLA's CPU convolution is slow on 1×1 kernels and tiny maps, and has no bfloat16. Those go through a matrix
    product, unless the channels are so few that laying out the windows would cost more than it saves."""
    size, _, channels, _ = kernel.shape
    tiny_map = x.shape[1] * x.shape[2] <= 100 if compute.matmul else False
    if compute.matmul and size == 1 and kernel.shape[-1] == 1 and stride == 1 and padding == 0:
        return (x * kernel[0, 0, :, 0]).sum(axis=-1, keepdims=True)
    if compute.matmul and (size == 1 or (channels >= 16 and (tiny_map or compute.dtype == jnp.bfloat16))):
        return matmul_conv(x.astype(jnp.float32), kernel, stride, padding, compute.dtype)
    return lax.conv_general_dilated(
        x.astype(compute.activations),
        kernel.astype(compute.activations),
        window_strides=(stride, stride),
        padding=[(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        # Or a GPU would round float32 to 10 bits.
        precision="highest" if compute.dtype == jnp.float32 else None,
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
