import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ssod_jax.nn.blocks import upsample
from ssod_jax.nn.conv import convolve
from ssod_jax.nn.kernels.compute import PORTABLE, Compute

WINOGRAD = (2, 15, 18, 224, 208, 3, 1, 1)
"""Its tiles do not divide this map. It alone rounds more than the native convolution."""
LAYERS = [
    # batch, height, width, channels, features, kernel, stride, padding
    (2, 9, 10, 16, 24, 3, 1, 1),
    (2, 9, 10, 16, 24, 3, 2, 1),
    (2, 8, 8, 16, 4, 3, 1, 0),
    (2, 9, 10, 32, 9, 3, 1, 1),
    (1, 3, 3, 32, 32, 3, 1, 1),
    (8, 1, 1, 16, 16, 3, 1, 1),
    (2, 10, 10, 16, 32, 4, 2, 0),
    (2, 7, 7, 16, 16, 1, 2, 0),
    (2, 7, 7, 16, 1, 1, 1, 0),
    (2, 16, 15, 16, 48, 3, 2, 1),
    (2, 9, 10, 3, 8, 3, 2, 1),
    (2, 12, 12, 3, 8, 7, 2, 3),
    WINOGRAD,
    (2, 33, 32, 512, 448, 1, 1, 0),  # Large enough for its kernel's gradient to go row by row.
    # With no channels given, the layer is depthwise.
    (2, 9, 10, None, 8, 3, 1, 1),
    (2, 9, 10, None, 8, 5, 2, 2),
]


@pytest.mark.parametrize("layer", LAYERS)
def test_every_path_gives_the_native_values_and_gradients(layer):
    batch, height, width, channels, features, size, stride, padding = layer
    rng = np.random.default_rng(0)
    x = rng.normal(size=(batch, height, width, channels or features)).astype(np.float32)
    kernel = rng.normal(size=(size, size, channels or 1, features)).astype(np.float32)

    def results(compute):
        y, pull_back = jax.vjp(lambda x, kernel: convolve(x, kernel, stride, padding, compute), x, kernel)
        return y, *pull_back(jnp.cos(jnp.arange(y.size, dtype=jnp.float32) ** 1.5).reshape(y.shape))

    computes = (
        PORTABLE,
        Compute(jnp.float32, matmul=True),
        Compute(jnp.bfloat16, matmul=True),
        Compute(accelerator=True),
    )
    native, single, half, accelerated = (jax.jit(results, static_argnums=0)(compute) for compute in computes)
    for expected, in_float32, in_bfloat16, elsewhere in zip(native, single, half, accelerated, strict=True):
        assert np.abs(in_float32 - expected).max() < (3e-5 if layer == WINOGRAD else 1e-5) * np.abs(expected).max()
        assert np.abs(elsewhere - expected).max() < 1e-5 * np.abs(expected).max()
        assert np.abs(in_bfloat16 - expected).max() < 2e-2 * np.abs(expected).max()


@pytest.mark.parametrize("compute", [PORTABLE, Compute(matmul=True)])
def test_upsampling_gives_each_cell_its_parent(compute):
    coarse = np.arange(9, dtype=np.float32).reshape(1, 3, 3, 1)
    parents = np.arange(10) // 4
    assert (upsample(coarse, np.zeros((1, 10, 10, 1)), compute) == coarse[:, parents][:, :, parents]).all()
