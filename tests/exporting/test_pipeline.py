"""Resizing, tiling and NMS inside a file, around a network of one layer that any changed pixel would show in."""

import msgspec
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ssod_jax
from ssod_jax import UserError
from ssod_jax.exporting.pipeline import check_pipeline, check_supported, with_pipeline
from ssod_jax.inference.inputs import AsIs, Fit, Slide, Stretch
from ssod_jax.inference.merging import Nms, Vote
from ssod_jax.inference.onnx import OnnxNetwork, metadata
from ssod_jax.inference.spec import ModelSpec

SPEC = ModelSpec(classes=("a", "b", "c"), input=Fit(32, 48), merge=Nms(0.3), metric="coco_ap", threshold=0.7)
NETWORK = """
<ir_version: 9, opset_import: ["": 19]>
cells (uint8[1, 32, 48, 3] images) => (float[1, 24, 4] boxes, float[1, 24, 3] scores) <int64[3] rows = {1, 3, 24}> {
    pixels = Cast<to = 1>(images)
    planes = Transpose<perm = [0, 3, 1, 2]>(pixels)
    logits = Conv<strides = [8, 8]>(planes, kernel)
    flat = Reshape(logits, rows)
    by_cell = Transpose<perm = [0, 2, 1]>(flat)
    scores = Sigmoid(by_cell)
    boxes = Identity(anchors)
}
"""


def write(folder, **changes):
    """The plain file and the one with NMS inside."""
    spec, random = msgspec.structs.replace(SPEC, **changes), np.random.default_rng(0)
    network, kernel = onnx.parser.parse_model(NETWORK), random.normal(0, 1e-3, (3, 3, 8, 8))
    centres = np.stack(np.meshgrid(np.arange(4, 48, 8), np.arange(4, 32, 8)), axis=-1).reshape(1, -1, 2)
    reach = random.uniform(3, 12, centres.shape)
    kernel -= kernel.mean(axis=(1, 2, 3), keepdims=True) * 0.9
    weights = {"kernel": kernel, "anchors": np.dstack([centres - reach, centres + reach])}
    network.graph.initializer.extend(numpy_helper.from_array(np.float32(v), name) for name, v in weights.items())
    final = with_pipeline(network, spec)
    onnx.checker.check_model(final, full_check=True)
    for name, model, takes in (("plain", network, spec.input), ("final", final, AsIs())):
        onnx.helper.set_model_props(model, metadata(msgspec.structs.replace(spec, input=takes)))
        onnx.save(model, folder / f"{name}.onnx")
    return folder / "plain.onnx", folder / "final.onnx"


def noise(*shape):
    return np.random.default_rng(1).integers(0, 256, (*shape, 3), np.uint8)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"input": Stretch((32, 48)), "max_detections": 9},
        {"input": Fit(32, 130, tile=48, overlap=12), "only": ("a", "c")},
        {"min_score": 0.999},
    ],
    ids=["fit", "stretch", "tiles", "nothing found"],
)
def test_a_batch_of_any_size_gives_what_the_predictor_does(tmp_path, changes):
    plain, final = write(tmp_path, **changes)
    session, predictor, reopened = OnnxNetwork(final, 1).loaded(), ssod_jax.load(plain), ssod_jax.load(final)
    for size in (32, 48), (64, 96), (375, 500), (333, 97), (11, 13), (1, 1), (3, 400):
        images = noise(2, *size)
        for image, boxes, scores, labels, count in zip(images, *session.run(None, {"images": images}), strict=True):
            expected = predictor(image, threshold=0)
            assert count == len(predictor(image)) and set(labels[len(expected) :]) <= {-1}
            for found in (boxes, scores, labels), ((one := reopened(image, threshold=0)).boxes, one.scores, one.labels):
                rows = np.column_stack(found)[found[2] >= 0]
                wanted = np.column_stack([expected.boxes, expected.scores, expected.labels])
                np.testing.assert_allclose(rows[:, 4], wanted[:, 4], atol=1e-6)
                np.testing.assert_allclose(*(each[np.lexsort(each.T)] for each in (rows, wanted)), atol=1e-4)


def test_what_the_file_has_fixed_is_refused(tmp_path):
    final = write(tmp_path, only=("a", "c"))[1]
    assert set(ssod_jax.load(final, classes="c", threshold=0)(noise(40, 40)).names) == {"c"}
    for settings, message in ({"classes": "b"}, "'b'"), ({"config": {"predict.nms_iou": 0.7}}, "NMS inside"):
        with pytest.raises(UserError, match=message):
            ssod_jax.load(final, **settings)
    with pytest.raises(UserError, match="A3Net"):
        check_supported(msgspec.structs.replace(SPEC, input=Slide(32, 8), merge=Vote(0.5, 2)))


def test_a_file_that_finds_something_else_fails_its_check(tmp_path):
    plain, final = map(ssod_jax.load, write(tmp_path))
    check_pipeline(plain, final, noise(2, 50, 50))
    (tmp_path / "other").mkdir()
    with pytest.raises(UserError, match="nothing was written"):
        check_pipeline(plain, ssod_jax.load(write(tmp_path / "other", input=Stretch((32, 48)))[1]), noise(2, 50, 50))
