import json

import numpy as np
import PIL.Image
import pytest
from halves import HALVES, red_left, save, write_model, write_video
from label_files import voc_folder
from msgspec.structs import replace
from pycocotools.coco import COCO

from ssod_jax.cli import main
from ssod_jax.data.sources import examine
from ssod_jax.inference.onnx import metadata

NAME = '../<b>="安全帽": #1'
FORMATS = ["yolo", "coco", "voc", "labelme"]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model.onnx", metadata(replace(HALVES, classes=(NAME, "green", "blue"))))
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "in/test/a b.png", red_left(40, 50))
    save(tmp_path / "in/test/a b.jpg", np.full((30, 30, 3), 9, np.uint8))
    save(tmp_path / "in/turned.jpg", np.rot90(red_left(60, 20)), exif=exif)
    save(tmp_path / "in/phone.avif", red_left(32, 32))
    write_video(tmp_path / "in/clip.mp4", 2)


def prelabel(format, out="out"):
    return main(["predict", "model.onnx", "in", f"--out={out}", f"--labels={format}"])


@pytest.mark.parametrize("format", FORMATS)
def test_our_readers_get_back_every_image_and_box(tmp_path, format):
    assert prelabel(format) == 0
    dataset, findings = examine("out")
    assert not findings.problems and not findings.repairs and list(dataset.splits) == ["train"]
    examples = dataset.split("train")
    sizes = sorted((example.width, example.height) for example in examples)
    assert sizes == [(20, 60), (30, 30), (32, 32), (50, 40), (64, 48), (64, 48)]
    for example in examples:
        expected = [] if example.width == 30 else [[0, 0, example.width / 2, example.height]]
        assert example.boxes.round(2).tolist() == expected
        assert [dataset.classes[label] for label in example.labels] == [NAME] * len(expected)
        assert (example.image.read()[5, 2, 0] > 200) == bool(expected)
    marked = [path for path in (tmp_path / "out").rglob("*.*") if b"model-labelled" in path.read_bytes()]
    assert len(marked) > 1  # The labels say so, and not only the README.


def test_joined_to_a_dataset_they_are_only_trained_on(tmp_path):
    prelabel("yolo")
    voc_folder(tmp_path / "mine", {"train": "a", "val": "b"})
    dataset, findings = examine("mine+out")
    assert not findings.problems and {name: len(part) for name, part in dataset.splits.items()} == {
        "train": 7,
        "val": 1,
    }


def test_pycocotools_opens_them():
    prelabel("coco")
    labels = COCO("out/annotations/instances_train.json")
    assert (len(labels.imgs), len(labels.anns), labels.cats[1]["name"]) == (6, 5, NAME)


@pytest.mark.parametrize("format", FORMATS)
def test_corrected_labels_are_never_replaced(tmp_path, capsys, format):
    prelabel("labelme")
    (corrected := tmp_path / "out/train/turned.json").write_text(json.dumps({"shapes": []}))
    before = sorted((tmp_path / "out").rglob("*"))
    assert prelabel(format) == 1 and "is not empty" in capsys.readouterr().err
    assert sorted((tmp_path / "out").rglob("*")) == before and json.loads(corrected.read_text()) == {"shapes": []}
