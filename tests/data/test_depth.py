import numpy as np
import PIL.Image
import pytest
from halves import HALVES, write_model
from label_files import load, voc_object, voc_xml
from msgspec.structs import replace
from tiny import tiny_config

import ssod_jax
from ssod_jax.cli import main
from ssod_jax.config.stored import completed
from ssod_jax.data.depth import measured_pixel_range
from ssod_jax.detectors import build_detector
from ssod_jax.errors import UserError
from ssod_jax.inference.onnx import metadata
from ssod_jax.training import train as training


def deep_set(root, *ends, dtype=np.uint16):
    """For each pair of values, an image that is the first, with an object of the second."""
    root.mkdir(exist_ok=True)
    for number, (ground, figure) in enumerate(ends):
        pixels = np.full((60, 80), ground, dtype)
        pixels[5:40, 10 : 50 + number] = figure
        PIL.Image.fromarray(pixels).save(root / f"{number}.{'png' if dtype == np.uint16 else 'tif'}")
        voc_xml(root / f"{number}.xml", voc_object("red", (11, 6, 50, 40)))
    return root


@pytest.mark.parametrize(
    ("ends", "dtype", "expected"),
    [
        ([(100, 900), (0, 4000)], np.uint16, (0, 4096)),
        ([(0, 32768)], np.uint16, (0, 65536)),
        ([(7400, 7900), (7500, 8100)], np.uint16, (7400, 8100)),
        ([(0.1, 0.8), (np.nan, 0.5)], np.float32, (0, 1)),
        ([(-900, 1500)], np.int32, (-1024, 2048)),
    ],
)
def test_one_range_is_measured_for_the_dataset(tmp_path, ends, dtype, expected):
    assert measured_pixel_range(load(deep_set(tmp_path, *ends, dtype=dtype)).split("all")) == expected


def test_an_image_that_the_range_would_hide_is_named(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("ssod_jax.data.depth.log.warning", lambda text, name: print(name))
    measured_pixel_range(load(deep_set(tmp_path, (0, 60000), (0, 255))).split("all"))
    assert capsys.readouterr().out.endswith("1.png\n")


@pytest.mark.parametrize(("setting", "level"), [("auto", 64), ("0,2048", 128)])
def test_training_prediction_and_an_exported_file_see_the_same_pixels(tmp_path, monkeypatch, setting, level):
    """The dim image would be brighter if it were scaled by its own values."""
    root = deep_set(tmp_path / "data", (0, 1024), (0, 4095))
    config = {"data.source": str(root), "data.train_split": "all", "data.val_split": "none"}
    seen = {}

    def stop(config, detector, examples):
        seen.update(config=config, spec=detector.spec, pixels=examples[0].image.read())
        raise InterruptedError

    monkeypatch.setattr(training, "Trainer", stop)
    with pytest.raises(InterruptedError):
        ssod_jax.train(tiny_config(config | {"data.pixel_range": setting}), tmp_path / "run")
    assert seen["pixels"].max() == level and seen["config"].data.pixel_range == seen["spec"].pixel_range

    spec = replace(HALVES, pixel_range=seen["spec"].pixel_range)
    detector, path = ssod_jax.load(write_model(tmp_path / "model.onnx", metadata(spec))), root / "0.png"
    sources = [path, PIL.Image.open(path), np.asarray(PIL.Image.open(path)), load(root).split("all")[0].image]
    expected = detector(seen["pixels"], threshold=0).scores
    for found in [*detector(sources, threshold=0), next(detector.stream(root, threshold=0))]:
        np.testing.assert_array_equal(found.scores, expected)


def test_a_stored_run_keeps_the_whole_sixteen_bits():
    assert completed({"detector": "a3net"})["data.pixel_range"] == HALVES.pixel_range == (0, 65536)


@pytest.mark.parametrize("written", ["4096,", "9,1", "0,1,2"])
def test_a_range_is_black_and_then_white(written):
    with pytest.raises(UserError, match=r"data\.pixel_range takes"):
        build_detector(tiny_config({"data.pixel_range": written}), ["cat"])


@pytest.mark.parametrize("sheet", ["data/0.png", "data/new.png", "data/deeper/new.jpg", "link/new.png", "linked.png"])
@pytest.mark.parametrize("source", ["data", "link"])
def test_the_contact_sheet_is_never_written_into_the_dataset(tmp_path, capsys, source, sheet):
    root = deep_set(tmp_path / "data", (0, 1024), (0, 4095))
    (tmp_path / "link").symlink_to(root), (tmp_path / "linked.png").symlink_to(root / "0.png")
    before = {path: path.read_bytes() for path in root.rglob("*")}
    assert main(["inspect", f"--data={tmp_path / source}", f"--sheet={tmp_path / sheet}"]) == 1
    assert "among the inputs" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in root.rglob("*")} == before
