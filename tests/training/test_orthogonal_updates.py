import jax
import numpy as np
import optax
import pytest

from ssod_jax.registry import Part
from ssod_jax.training.optimizer import complete


@pytest.mark.parametrize("shape", [(3, 3, 4, 8), (1, 1, 8, 36)])
def test_chosen_kernels_get_even_singular_values_and_keep_their_direction(shape):
    kernel = np.float32(np.random.default_rng(0).normal(size=shape) * np.geomspace(1, 30, shape[-1]))
    table = {"head": kernel, "backbone": kernel, "bias": kernel[0, 0, 0], "still": 0 * kernel}
    transform = complete(Part(optax.identity), 1.0, dict.fromkeys(table, 1.0) | {"backbone": 0.5}, orthogonal=True)
    updates, _ = jax.jit(transform.update)(table, transform.init(table), table)
    values = np.linalg.svd(np.reshape(updates["head"], (-1, shape[-1])), compute_uv=False)
    assert values.max() < 2 * values.min()
    assert np.std(updates["head"]) == pytest.approx(0.5, rel=0.25)
    assert np.vdot(updates["head"], kernel) > 0
    for name in ("bias", "still"):
        np.testing.assert_array_equal(updates[name], table[name])
    np.testing.assert_array_equal(updates["backbone"], kernel / 2)
