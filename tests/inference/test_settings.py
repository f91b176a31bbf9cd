import shutil
from pathlib import Path

import numpy as np
import pytest
from halves import write_model

import ssod_jax
from ssod_jax import UserError
from ssod_jax.inference.inputs import Fit

STORED = Path(__file__).parents[1] / "stored" / "format1"
YELLOW = np.full((8, 8, 3), (255, 128, 0), np.uint8)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for name in "aligned", "a3net":
        shutil.unpack_archive(STORED / f"{name}.tar.xz", folder)
    return folder


def test_an_exported_file_takes_a_threshold_classes_and_a_limit(tmp_path):
    model = write_model(tmp_path / "model.onnx")
    assert ssod_jax.load(model)(YELLOW).names == ["red", "red", "green", "green"]
    assert ssod_jax.load(model, threshold=0.6)(YELLOW).names == ["red", "red"]
    found = ssod_jax.load(model, classes="green, <b>=blue", config={"predict.max_detections": "1"})(YELLOW)
    assert (found.names, found.labels.tolist()) == (["green"], [1])
    assert ssod_jax.load(model, config={"predict.nms_iou": np.float32(0.25)}).spec.merge.iou == 0.25


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes": ["gren"]}, "Did you mean 'green'"),
        ({"threshold": float("nan")}, "from 0 to 1"),
        ({"config": {"data.image_size": 64}}, "Export its run again with --config.data.image_size=64"),
        ({"config": {"predict.max_detections": "2.5"}}, "whole number from 1"),
        ({"config": {"predict.nms_iou": 2}}, "from 0 to 1"),
        ({"config": {"model.head": "aligned"}}, "cannot change after training"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        ssod_jax.load(write_model(tmp_path / "model.onnx"), **settings)


def test_a_run_predicts_at_another_size_with_another_limit(runs):
    image = STORED / "scene.png"
    predictor = ssod_jax.load(runs / "aligned", config={"data.image_size": "96", "predict.max_detections": 3})
    assert predictor.spec.input != ssod_jax.Run.open(runs / "aligned").spec.input
    assert len(predictor(image, threshold=0)) == 3
    with pytest.raises(UserError, match="does not resize"):
        ssod_jax.load(runs / "a3net", config={"data.image_size": 96})


def test_a_run_takes_a_height_and_width_tiles_and_more_candidates(trained_run):
    config = {"data.image_size": "64,160", "predict.tile": "64", "predict.tile_overlap": "0.5"}
    predictor = ssod_jax.load(trained_run.path, config=config)
    assert predictor.spec.input == Fit(64, 160, tile=64, overlap=32)
    image = trained_run.training_splits()[0][1].image.read()
    found = predictor(np.hstack([image, image]), threshold=0)
    assert found.boxes[:, 0].min() < image.shape[1] < found.boxes[:, 0].max()
    assert trained_run.adjusted({"predict.candidates": "7"}).detector.module.prediction.candidates == 7
