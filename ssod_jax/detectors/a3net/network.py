"""The pyramid of Eq. 1–2. Sliding a fully connected network over an image is a strided convolution and 1×1 layers."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from ssod_jax.detectors.a3net.layers import Layer
from ssod_jax.nn.conv import Conv, convolve, he_normal, kernel_to_depth, space_to_depth
from ssod_jax.nn.kernels.compute import PORTABLE, Compute

LEAK = 0.01
FLAT = 0.2
"""Responses weaker than this, in square roots of grey levels, are noise and are not amplified."""


def slide(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k c f"], stride: int, compute: Compute
) -> Float[Array, "b y x f"]:
    """An unpadded convolution. On a CPU it can be quicker with a stride of 1 over blocks of pixels: on the luminance
    itself in float32, and on the later maps in bfloat16."""
    if compute.matmul and (compute.dtype == jnp.float32) == (x.shape[-1] == 1) and len(kernel) % stride == 0:
        x, kernel, stride = space_to_depth(x, stride, stride), kernel_to_depth(kernel, stride, stride), 1
    return convolve(x, kernel, stride, 0, compute)


class Kernel(nn.Module):
    """One level of the pyramid: the same small fully connected network, applied to every window."""

    layer: Layer
    normalise: bool
    """Whether the first responses are freed of each window's brightness and contrast."""
    compute: Compute

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b y x f"]:
        window, stride, (first, *others) = self.layer
        kernel = self.param("kernel", he_normal, (window, window, x.shape[-1], first))
        if self.normalise:
            # Centring the weights centres every window. In float32, since rounded weights would not sum to zero.
            exact = self.compute if self.compute.dtype == jnp.float32 else PORTABLE
            y = slide(x, kernel - kernel.mean(axis=(0, 1)), stride, exact)
            y = y * (1 / jnp.sqrt(jnp.mean(y * y, axis=-1, keepdims=True) + FLAT**2))
        else:
            y = slide(x, kernel, stride, self.compute)
        y = jax.nn.leaky_relu(y + self.param("bias", nn.initializers.zeros, (first,)).astype(y.dtype), LEAK)
        for depth, width in enumerate(others, 1):
            y = jax.nn.leaky_relu(Conv(width, 1, use_bias=True, compute=self.compute, name=f"dense{depth}")(y), LEAK)
        return y


class KernelPyramid(nn.Module):
    layers: tuple[Layer, ...]
    priors: tuple[float, ...]
    """Each output's bias at the start."""
    output_gain: float
    """Scales the last weights at the start. At 1, some outputs begin beyond a crest of the sine."""
    normalise: bool
    compute: Compute

    @nn.compact
    def __call__(self, images: UInt8[Array, "*b h w 1"], train: bool = False) -> Float[Array, "*b y x outputs"]:
        """Training and prediction are alike: there is no dropout and no BatchNorm."""
        x = (images if images.ndim == 4 else images.reshape(-1, *images.shape[-3:])).astype(jnp.float32)
        x = jnp.sqrt(x) if self.normalise else x / 127.5 - 1  # The root opens up the shadows.
        for level, layer in enumerate(self.layers):
            x = Kernel(layer, self.normalise and level == 0, self.compute, name=f"level{level}")(x)
        last = Conv(
            len(self.priors),
            1,
            use_bias=True,
            kernel_init=nn.initializers.variance_scaling(2 * self.output_gain**2, "fan_in", "normal"),
            bias_init=nn.initializers.constant(np.array(self.priors)),
            compute=self.compute,
            name="outputs",
        )
        y = jnp.sin(last(x).astype(jnp.float32))
        return y if images.ndim == 4 else y.reshape(*images.shape[:-3], *y.shape[1:])
