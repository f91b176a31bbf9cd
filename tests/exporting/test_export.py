import json
import shutil
import signal
import tempfile

import jax
import numpy as np
import onnx
import pytest
from tiny import tiny_config

import ssod_jax
from ssod_jax.cli import main
from ssod_jax.cli.export import print_cost
from ssod_jax.detectors import build_detector
from ssod_jax.detectors.forward import candidates
from ssod_jax.detectors.variables import abstract_variables
from ssod_jax.errors import UserError
from ssod_jax.evaluation.scoring import choose_threshold, detect
from ssod_jax.exporting import exporter
from ssod_jax.exporting.agreement import all_candidates, check_agreement
from ssod_jax.exporting.equalise import channel_peaks, equalise
from ssod_jax.exporting.int8 import body, quantise
from ssod_jax.exporting.rewrites import stem_on_blocks
from ssod_jax.exporting.simplify import rewrite, with_shapes
from ssod_jax.exporting.trace import trace
from ssod_jax.inference.onnx import OnnxNetwork
from ssod_jax.nn.kernels.compute import PORTABLE
from ssod_jax.runs.packing import pack
from ssod_jax.runs.run import ReadyRun


@pytest.fixture(scope="module")
def exported(trained_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "new" / "model.onnx"
    assert main(["export", str(trained_run.path), f"--out={path}"]) == 0
    return path


@pytest.fixture
def traced_once(exported, monkeypatch):
    """Tracing is the slow step, and gives the same graph every time."""
    model = onnx.load(exported)
    monkeypatch.setattr(exporter, "trace", lambda *_: model)
    return model


def random_variables(detector, random):
    def draw(path, leaf):
        if path[-1].key in ("var", "scale"):
            return np.float32(random.uniform(0.5, 1.5, leaf.shape))
        return np.float32(random.normal(size=leaf.shape) / np.sqrt(np.prod(leaf.shape[:-1])))

    return jax.tree.map_with_path(draw, abstract_variables(detector))


def test_the_file_predicts_as_the_run_does(trained_run, exported):
    image, from_file = trained_run.training_splits()[0][1].image, ssod_jax.load(exported)
    assert from_file.spec == trained_run.spec
    expected = trained_run.predictor()(image, threshold=0.1)
    assert len(expected)
    for found in from_file([image] * 3, threshold=0.1):
        assert found.names == expected.names
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
    assert list(exported.parent.iterdir()) == [exported]


def test_the_graph_is_standard_and_lean(exported):
    model = onnx.load(exported)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert "BatchNormalization" not in {node.op_type for node in model.graph.node}
    assert not {"Gather", "Pad"} & {node.op_type for node in body(model.graph)}
    assert sum(node.op_type == "Transpose" for node in body(model.graph)) <= 2  # Those on the 1×1 map stay.
    assert sum(tensor.dims == [1, 1, 64, 3] for tensor in model.graph.initializer) == 2  # Mean and scale, by rows.
    used = {name for node in model.graph.node for name in node.input} | {"boxes", "scores"}
    assert all(used.intersection(node.output) for node in model.graph.node)  # So no segmentation branch dangles.


def test_the_stem_on_blocks_changes_no_result(exported, tmp_path):
    model = rewrite(with_shapes(onnx.load(exported)), stem_on_blocks)
    assert any(tensor.dims[1:] == [12, 4, 4] for tensor in model.graph.initializer)
    onnx.save(model, tmp_path / "blocks.onnx")
    images = np.random.default_rng(0).integers(0, 256, (1, 64, 64, 3), np.uint8)
    before, after = (OnnxNetwork(path, 1)(images) for path in (exported, tmp_path / "blocks.onnx"))
    np.testing.assert_allclose(after["boxes"], before["boxes"], rtol=1e-3, atol=0.01)


def test_equalising_a_mobilenet_evens_its_channels_and_changes_no_result(tmp_path):
    # At this size some maps are odd.
    config = tiny_config({"model.backbone": "mobilenetv4_small", "model.head": "aligned", "data.image_size": 72})
    detector, random = build_detector(config, ("a", "b"), PORTABLE), np.random.default_rng(0)
    variables, images = random_variables(detector, random), random.integers(0, 256, (1, 72, 72, 3), np.uint8)
    onnx.save(model := trace(detector, variables), exported := tmp_path / "model.onnx")
    peaks = channel_peaks(model, [images])
    onnx.save(even := rewrite(with_shapes(model), lambda graph: equalise(graph, peaks)), tmp_path / "even.onnx")
    before, after = (OnnxNetwork(path, 1)(images) for path in (exported, tmp_path / "even.onnx"))
    np.testing.assert_allclose(after["boxes"], before["boxes"], rtol=1e-3, atol=0.01)
    np.testing.assert_allclose(after["scores"], before["scores"], atol=1e-4)
    expected = jax.jit(lambda images: candidates(detector, variables, images))(images)
    np.testing.assert_allclose(after["scores"], expected["scores"], atol=1e-3)

    def fills(peaks):
        maps = [peaks[node.output[0]] for node in model.graph.node if node.op_type == "Relu"]
        return np.array([np.mean(peak / (peak.max() + 1e-9)) for peak in maps])

    gains = fills(channel_peaks(even, [images])) - fills(peaks)
    assert gains.mean() > 0.1
    assert gains[-1] > 0.01  # The finest level, which lies behind the cropped upsamplings.


def test_int8_reports_its_cost(trained_run, traced_once, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(exporter, "SLIGHT_LOSS", -1)
    assert main(["export", str(trained_run.path), f"--out={tmp_path / 'int8.onnx'}", "--int8", "--json"]) == 0
    out, err = capsys.readouterr()
    report = json.loads(out)
    assert report["float_scores"]["voc12_map"] > 0.1
    assert report["int8_scores"]["voc12_map"] == pytest.approx(report["float_scores"]["voc12_map"], abs=0.15)
    kernels = [tensor for tensor in onnx.load(tmp_path / "int8.onnx").graph.initializer if len(tensor.dims) == 4]
    convolutions = [node for node in body(traced_once.graph) if node.op_type == "Conv"]
    assert sum(tensor.data_type == onnx.TensorProto.INT8 for tensor in kernels) >= len(convolutions) > 30
    small, val = ssod_jax.load(tmp_path / "int8.onnx"), trained_run.training_splits()[1]
    assert small.spec.threshold == report["threshold"] == choose_threshold(val, detect(small, val), small.spec)
    assert small.spec.threshold != trained_run.spec.threshold
    assert "points of COCO AP" in err and "points of VOC12 mAP" in err


def test_a_network_that_differs_is_not_written(trained_run, traced_once, tmp_path):
    pool = next(node for node in traced_once.graph.node if node.op_type == "MaxPool")
    next(attribute for attribute in pool.attribute if attribute.name == "pads").ints[:] = [0, 0, 2, 2]
    (target := tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(UserError, match="differs from JAX"):
        ssod_jax.export(trained_run.path, target)
    assert list(tmp_path.iterdir()) == [target] and target.read_text() == "earlier"


def test_only_int8_needs_the_dataset_and_settings_go_into_the_file(trained_run, traced_once, tmp_path):
    run, target = shutil.copytree(trained_run.path, tmp_path / "run"), tmp_path / "model.onnx"
    (run / "run.json").write_text((run / "run.json").read_text().replace("scenes:64", str(tmp_path / "gone")))
    with pytest.raises(UserError, match="--data"):
        ssod_jax.export(run, target, int8=True)
    name = trained_run.classes[1]
    record = ssod_jax.export(run, target, threshold=0.125, classes=[name], config={"predict.max_detections": 7})
    assert record["difference"]["score"] < 1e-4 and record["bytes"] == target.stat().st_size
    spec = ssod_jax.load(target).spec
    assert (spec.threshold, spec.only, spec.max_detections) == (0.125, (name,), 7)


def test_a_packed_run_exports_with_nms_inside(trained_run, traced_once, tmp_path):
    pack(trained_run, packed := tmp_path / "packed.safetensors")
    with pytest.MonkeyPatch.context() as patch:  # The traced graph holds the weights from before their rounding.
        patch.setattr(ReadyRun, "restore", lambda *_: trained_run.restore())
        ssod_jax.export(packed, tmp_path / "final.onnx", nms=True, threshold=0.1)
    image = trained_run.training_splits()[0][1].image.read()[:, 7:]
    boxes, _, labels, (count,) = OnnxNetwork(tmp_path / "final.onnx", 1).loaded().run(None, {"images": image[None]})
    expected = trained_run.predictor()(image, threshold=0.1)
    assert count and labels[0, :count].tolist() == expected.labels.tolist()
    np.testing.assert_allclose(boxes[0, :count], expected.boxes, atol=0.01)


def test_the_file_knows_the_images_that_it_trained_on(exported, tmp_path):
    assert ssod_jax.evaluate(exported, "scenes:4", split="train", out=tmp_path)["trained_on"] == 4


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stopped_export_leaves_nothing(trained_run, traced_once, tmp_path, monkeypatch, number):
    (target := tmp_path / "model.onnx").write_text("earlier")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(exporter, "check_agreement", lambda *_, **__: signal.raise_signal(number))
    with pytest.raises((SystemExit, KeyboardInterrupt)):
        ssod_jax.export(trained_run.path, target)
    assert list(tmp_path.iterdir()) == [target] and target.read_text() == "earlier"


def test_nan_is_no_agreement(exported):
    expected = all_candidates(ssod_jax.load(exported), [np.zeros((9, 9, 3), np.uint8)])
    with pytest.raises(UserError, match="differs"):
        check_agreement(expected, [each | {"scores": each["scores"] * np.nan} for each in expected], int8=False)


def test_a3net_takes_any_size(tmp_path):
    detector, random = build_detector(ssod_jax.preset("a3net"), ("a", "b"), PORTABLE), np.random.default_rng(0)
    variables = random_variables(detector, random)
    model, images = trace(detector, variables), random.integers(0, 256, (1, 163, 245, 1), np.uint8)
    onnx.save(model, tmp_path / "float.onnx")
    quantise(model, [images], tmp_path)
    expected = jax.jit(lambda images: candidates(detector, variables, images))(images)
    for name, int8 in (("float.onnx", False), ("widest.onnx", True), ("average.onnx", True)):
        session = OnnxNetwork(tmp_path / name, 1)
        pair = ([{key: np.asarray(value[0]) for key, value in found.items()}] for found in (expected, session(images)))
        check_agreement(*pair, int8=int8)
        window = detector.spec.input.window
        assert session(images[:, :window, :window])["boxes"].shape == (1, 1, 4)


def test_the_cost_of_int8_is_printed_by_name_and_a_rise_in_the_false_share_is_one(capsys):
    scores = {"float_scores": {"recall": 0.9, "false_share": 0.03}, "int8_scores": {"recall": 0.8, "false_share": 0.05}}
    print_cost(exporter.Exported("model.onnx", 4, None, 0.5, **scores))
    assert [line.split() for line in capsys.readouterr().out.splitlines()[1:]] == [
        ["Recall", "90.00", "80.00", "10.00"],
        ["False", "share", "3.00", "5.00", "2.00"],
    ]
