import jax
import numpy as np
import pytest

from ssod_jax.errors import UserError
from ssod_jax.nn.backbones.base import Frozen
from ssod_jax.nn.backbones.vit import Dinov2

# From timm 1.1.0 with dynamic_img_size: every 192nd channel of blocks 6, 9 and 12, normalised, at three cells.
PUBLISHED = {
    (0, 0): [-3.9649, -1.1153, -1.13, -1.5436, -0.5145, -0.3721],
    (2, 3): [-1.7382, 0.3905, 0.8701, 0.2484, -0.1117, -0.2643],
    (3, 5): [-2.6137, -0.6979, -0.4809, -1.271, -0.3718, 0.1282],
}


def waves(patch):
    """The same picture for any size of patch."""
    y, x = (np.indices((4 * patch, 6 * patch)) + 0.5) * 14 / patch - 0.5
    return np.stack([np.sin(x / 5 + y / 9), np.cos(y / 4), np.sin(x * y / 200)], axis=-1).astype(np.float32)[None]


def test_it_agrees_with_the_published_model_at_a_shape_it_was_not_trained_on():
    variables = Dinov2().load(Dinov2().published_weights()["auto"])
    exact, widened = (Dinov2(patch=patch).apply(variables, waves(patch), method="features")[0] for patch in (14, 16))
    for cell, values in PUBLISHED.items():
        assert np.asarray(exact[cell][::192]) == pytest.approx(values, abs=2e-3)
    assert np.corrcoef(exact.ravel(), widened.ravel())[0, 1] > 0.98


def test_its_maps_follow_its_strides_at_any_shape():
    backbone, images = Dinov2(width=4, blocks=(1,)), np.zeros((1, 50, 70, 3), np.float32)
    maps, _ = jax.eval_shape(lambda: backbone.init_with_output(jax.random.key(0), images, train=False))
    assert [x.shape[1:3] for x in maps] == [(13, 18), (7, 9), (4, 5)]


def test_the_last_blocks_may_learn():
    layers = ("positions", "block0", "block8", "block9", "block11", "norm")
    assert [name for name in layers if not Dinov2(Frozen(4)).is_frozen((name,))] == ["block9", "block11", "norm"]
    assert all(Dinov2(Frozen(5)).is_frozen((name,)) for name in layers)


def test_other_weights_are_refused():
    with pytest.raises(UserError, match="not a DINOv2"):
        Dinov2().load("timm/resnet18.a1_in1k")
