"""Convolution with BatchNorm, residual blocks, and upsampling."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ssod_jax.nn.conv import Conv
from ssod_jax.nn.kernels.compute import PORTABLE, Compute

Layer = tuple[int, int, int]
"""Features, kernel and stride."""

NORM_MOMENTUM = 0.9
OWN_NORMS = "own_norms"
"""The collection that marks the package's BatchNorm layers, as against those of a user's part."""


def batch_norm(x: Float[Array, "b h w c"], compute: Compute, train: bool, name: str) -> Float[Array, "b h w c"]:
    """Adds Flax's BatchNorm to the calling module, marked so that the training step averages its statistics over the
    same span as the weights. That span grows with the step, which Flax's momentum cannot."""
    layer = nn.BatchNorm(not train, momentum=NORM_MOMENTUM, dtype=compute.activations, name=name)
    if train and layer.is_mutable_collection(OWN_NORMS) and not layer.is_initializing():
        layer.put_variable(OWN_NORMS, "marker", True)
    return layer(x)


@jax.custom_vjp
def _stored_relu(x: Array) -> Array:
    return nn.relu(x)


def _relu_forward(x: Array) -> tuple[Array, Array]:
    y = jax.lax.optimization_barrier(nn.relu(x))
    return y, y


_stored_relu.defvjp(_relu_forward, lambda y, dy: (jnp.where(y > 0, dy, 0),))


def relu(x: Array, compute: Compute) -> Array:
    """On a CPU the gradient reads the stored output. XLA would work out the input again, depthwise filter and all."""
    return _stored_relu(x) if compute.matmul else nn.relu(x)


class ConvNorm(nn.Module):
    features: int
    kernel: int
    stride: int = 1
    compute: Compute = PORTABLE
    depthwise: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"], train: bool) -> Float[Array, "b y x f"]:
        conv = Conv(
            self.features, self.kernel, self.stride, depthwise=self.depthwise, compute=self.compute, name="conv"
        )
        return batch_norm(conv(x), self.compute, train, "norm")


def bottleneck(inner: int, features: int, stride: int = 1) -> tuple[Layer, ...]:
    return (inner, 1, 1), (inner, 3, stride), (features, 1, 1)


def basic(features: int, stride: int = 1) -> tuple[Layer, ...]:
    return (features, 3, stride), (features, 3, 1)


def stack(
    x: Float[Array, "b h w c"], layers: Sequence[Layer], compute: Compute, train: bool
) -> Float[Array, "b y x f"]:
    """Adds `layers` to the calling module, with a ReLU between them and none after."""
    for number, layer in enumerate(layers, 1):
        x = ConvNorm(*layer, compute, name=f"layer{number}")(relu(x, compute) if number > 1 else x, train)
    return x


class Residual(nn.Module):
    """`relu(x + layers(x))`, with a projection on the shortcut where the shape changes."""

    layers: tuple[Layer, ...]
    compute: Compute

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"], train: bool) -> Float[Array, "b y x f"]:
        y = stack(x, self.layers, self.compute, train)
        stride = max(stride for _, _, stride in self.layers)
        if stride > 1 or x.shape[-1] != y.shape[-1]:
            x = ConvNorm(y.shape[-1], 1, stride, self.compute, name="shortcut")(x, train)
        return relu(x + y, self.compute)


def upsample(x: Float[Array, "b h w c"], like: Float[Array, "b y x _"], compute: Compute) -> Float[Array, "b y x c"]:
    """Nearest-neighbour enlargement that undoes stride-2 layers: each cell is repeated, and the overhang cut."""
    batch, height, width, channels = x.shape
    factor = 1
    while height * factor < like.shape[1] or width * factor < like.shape[2]:
        factor *= 2
    if factor == 1:
        return x
    if compute == PORTABLE:
        x = jax.image.resize(x, (batch, height * factor, width * factor, channels), "nearest")
    else:  # The same values, but its gradient is a sum rather than a slow scatter.
        x = jnp.repeat(jnp.repeat(x, factor, axis=1), factor, axis=2)
    return x[:, : like.shape[1], : like.shape[2]]
