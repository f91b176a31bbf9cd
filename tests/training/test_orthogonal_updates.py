import jax
import numpy as np
import pytest

from ssod_jax.training.orthogonal import orthogonalise_kernels


@pytest.mark.parametrize("shape", [(3, 3, 4, 8), (1, 1, 8, 36)])
def test_chosen_kernels_get_even_singular_values_and_keep_their_direction(shape):
    kernel = np.float32(np.random.default_rng(0).normal(size=shape) * np.geomspace(1, 30, shape[-1]))
    table = {"head": kernel, "backbone": kernel, "bias": kernel[0, 0, 0], "still": 0 * kernel}
    transform = orthogonalise_kernels(lambda name: name != "backbone")
    updates, _ = jax.jit(transform.update)(table, transform.init(table))
    values = np.linalg.svd(np.reshape(updates["head"], (-1, shape[-1])), compute_uv=False)
    assert values.max() < 2 * values.min()
    assert np.std(updates["head"]) == pytest.approx(0.5, rel=0.25)
    assert np.vdot(updates["head"], kernel) > 0
    for name in ("backbone", "bias", "still"):
        np.testing.assert_array_equal(updates[name], table[name])
