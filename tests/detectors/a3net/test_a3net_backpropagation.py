"""The paper's own forward pass (Eq. 1-2) and backpropagation (Eq. 3-6), window by window, against autodiff."""

import jax
import numpy as np
import pytest

from ssod_jax import preset
from ssod_jax.config.overrides import override
from ssod_jax.detectors import build_detector
from ssod_jax.detectors.a3net.network import slide
from ssod_jax.detectors.variables import abstract_variables
from ssod_jax.nn.kernels.compute import PORTABLE, Compute

# Windows wider than their stride overlap, so Eq. 6 has something to add up.
LAYERS = ((4, 2, 5, 3), (3, 2, 6, 4), (2, 1, 7))
NAMES = [["level0", "level0/dense1"], ["level1", "level1/dense1"], ["level2", "outputs"]]


def leaky(z):
    return np.where(z > 0, z, 0.01 * z)


def leaky_slope(z):
    return np.where(z > 0, 1, 0.01)


def at(tree, name):
    for key in name.split("/"):
        tree = tree[key]
    return tree


def forward(params, image):
    """The output, and for each level its input's shape and every window's (a, z) at every layer."""
    features, tape = image / 127.5 - 1, []
    for (window, stride, *_), names in zip(LAYERS, NAMES, strict=True):
        count, kept, outputs = (len(features) - window) // stride + 1, {}, []
        for y, x in np.ndindex(count, count):  # Eq. 1
            a, kept[y, x] = features[stride * y :, stride * x :][:window, :window].ravel(), []
            for name in names:  # Eq. 2
                z = a @ at(params, name)["kernel"].reshape(len(a), -1) + at(params, name)["bias"]
                kept[y, x].append((a, z))
                a = np.sin(z) if name == "outputs" else leaky(z)
            outputs.append(a)
        tape.append((features.shape, kept))
        features = np.reshape(outputs, (count, count, -1))
    return features, tape


def backward(params, tape, cost_gradient):
    gradients, above = jax.tree.map(np.zeros_like, params), cost_gradient
    for (window, stride, *_), names, (shape, kept) in reversed([*zip(LAYERS, NAMES, tape, strict=True)]):
        below = np.zeros(shape)
        for (y, x), layers in kept.items():
            back = above[y, x]
            for name, (a, z) in reversed([*zip(names, layers, strict=True)]):
                delta = back * (np.cos(z) if name == "outputs" else leaky_slope(z))  # Eq. 3, and then Eq. 4
                own = at(gradients, name)
                own["kernel"] += np.outer(a, delta).reshape(own["kernel"].shape)
                own["bias"] += delta
                back = at(params, name)["kernel"].reshape(len(a), -1) @ delta  # After the first layer, Eq. 5
            below[stride * y :, stride * x :][:window, :window] += back.reshape(window, window, -1)  # Eq. 6
        above = below
    return gradients


def test_the_papers_equations_agree_with_autodiff():
    changes = {"data.task": "recognition", "data.image_size": 12, "recognition.layers": LAYERS}
    detector = build_detector(override(preset("a3net_paper"), changes), ("a", "b", "c"), PORTABLE)
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda like: rng.normal(0, 0.4, like.shape), abstract_variables(detector)["params"])
    image = rng.integers(0, 256, (12, 12, 1), np.uint8)

    def cost(params):
        outputs = detector.module.apply({"params": params}, image[None, None], train=True)
        return sum(detector.loss(outputs, {"labels": np.array([[1]])}).values())

    value, automatic = jax.jit(jax.value_and_grad(cost))(params)
    outputs, tape = forward(params, image)
    error = outputs - [-0.9, 0.9, -0.9]
    assert value == pytest.approx(np.sum(error**2), rel=1e-4)
    by_hand = backward(params, tape, 2 * error)
    for ours, theirs in zip(jax.tree.leaves(by_hand), jax.tree.leaves(automatic), strict=True):
        assert abs(ours).max() > 1e-3
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


def test_sliding_over_blocks_equals_a_strided_convolution():
    rng = np.random.default_rng(0)  # Small whole numbers are exact in bfloat16.
    x, kernel = (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((2, 11, 14, 4), (4, 4, 4, 5)))
    run = jax.jit(slide, static_argnums=(2, 3))
    np.testing.assert_array_equal(run(x, kernel, 2, Compute(jax.numpy.bfloat16, True)), run(x, kernel, 2, PORTABLE))
