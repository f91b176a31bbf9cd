"""Reading is tested without TensorFlow, on sets that TFDS itself writes. Preparing is tested only where it is there."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest
from label_files import label_map, load, objects, refusal, voc_folder, voc_object, voc_xml

from ssod_jax.data.readers import tfds_prepare
from ssod_jax.data.readers.tfds import open_shard

tfds = pytest.importorskip("tensorflow_datasets")
HAS_TENSORFLOW = bool(os.environ.get("SSOD_TFDS_PYTHON") or importlib.util.find_spec("tensorflow"))


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    """Any preparing finds its archives here, so nothing is ever downloaded."""
    for name in ("TFDS_DATA_DIR", "XDG_CACHE_HOME", "SSOD_TFDS_UNPACKED"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    yield tmp_path / "TFDS_DATA_DIR"
    open_shard.cache_clear()


class TfRecordWriter:
    def __init__(self, path):
        self.file = path.open("wb")
        self.close = self.file.close

    def write(self, record):
        self.file.write(len(record).to_bytes(8, "little") + bytes(4) + record + bytes(4))


def store(folder, features, splits, format="array_record"):
    from array_record.python.array_record_module import ArrayRecordWriter

    features, name, infos = tfds.features.FeaturesDict(features), folder.parent.parent.name, []
    folder.mkdir(parents=True)
    for split, records in splits.items():
        path = folder / f"{name}-{split}.{format}-00000-of-00001"
        writer = TfRecordWriter(path) if format == "tfrecord" else ArrayRecordWriter(str(path), "group_size:1")
        for record in records:
            writer.write(features.serialize_example(record))
        writer.close()
        infos.append(tfds.core.SplitInfo(split, [len(records)], num_bytes=1))
    tfds.folder_dataset.write_metadata(data_dir=folder, features=features, split_infos=infos, check_data=False)
    return folder


def test_a_detection_set_is_read_with_its_masks_and_without_importing_tfds(tmp_path, data_dir):
    root = voc_folder(data_dir / "downloads/extracted/x/VOCdevkit/VOC2012", {"train": "a", "val": "b"})
    label_map(root / "SegmentationClass/a.png", np.full((60, 80), 8))
    item = {"label": 1, "bbox": tfds.features.BBox(6 / 60, 11 / 80, 40 / 60, 50 / 80), "is_difficult": True}
    kinds = {"label": tfds.features.ClassLabel(names=["bus", "cat"]), "bbox": tfds.features.BBoxFeature()}
    features = {
        "image": tfds.features.Image(),
        "image/filename": tfds.features.Text(),
        "objects": tfds.features.Sequence(kinds | {"is_difficult": np.bool_}),
    }
    splits = {
        split: [{"image": str(root / f"JPEGImages/{stem}.jpg"), "image/filename": f"{stem}.jpg", "objects": items}]
        for split, stem, items in (("train", "a", [item]), ("validation", "b", [item]), ("test", "a", []))
    }
    store(data_dir / "voc/2012/5.0.0", features, splits)

    dataset, folder = load("tfds:voc/2012"), load(root)
    assert list(objects(dataset, "train+val").values()) == list(objects(folder).values())
    (example,) = dataset.split("train")
    np.testing.assert_array_equal(example.image.read(), folder.split("train")[0].image.read())
    assert (example.difficult.tolist(), np.unique(example.mask.read()).tolist()) == ([True], [2])
    assert not dataset.is_labelled("test")
    script = (
        "import sys; from ssod_jax.data.sources import open_dataset;"
        "open_dataset('tfds:voc').split('val')[0].image.read();"
        "sys.exit(any(name.startswith('tensorflow') for name in sys.modules))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("format", ["array_record", "tfrecord"])
def test_a_classification_set_is_a_recognition_task(tmp_path, monkeypatch, format):
    monkeypatch.setattr("ssod_jax.data.readers.tfds._run", lambda _, __, *paths: tfds_prepare.index(*paths))
    root = voc_folder(tmp_path / "images", {"train": "ab"})
    features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=["no", "yes"])}
    records = [{"image": str(path), "label": n} for n, path in enumerate(sorted(root.glob("JPEGImages/*")))]
    dataset = load(store(tmp_path / "signs/plain/1.0.0", features, {"train": records}, format))
    np.testing.assert_array_equal(dataset.split("train")[1].image.read(), load(root).split("train")[1].image.read())
    assert dataset.task == "recognition"
    assert objects(dataset) == {"train_000000": [("no", 0, 0, 80, 60)], "train_000001": [("yes", 0, 0, 80, 60)]}


@pytest.mark.skipif(HAS_TENSORFLOW, reason="TensorFlow is installed")
def test_preparing_without_tensorflow_names_the_extra():
    assert "'.[tfds-prepare]'" in refusal("tfds:voc/2012")


@pytest.mark.skipif(not HAS_TENSORFLOW, reason="preparing needs TensorFlow")
def test_the_real_voc_builder_agrees_with_the_folder_reader(tmp_path):
    root = voc_folder(tmp_path / "SSOD_TFDS_UNPACKED/VOCdevkit/VOC2007", {"train": "a", "val": "b", "test": "c"})
    tags = "<pose>Left</pose><truncated>0</truncated><difficult>0</difficult>"
    for path in root.glob("Annotations/*.xml"):
        voc_xml(path, voc_object("cat", (11, 6, 50, 40), tags))
    label_map(root / "SegmentationClass/a.png", np.full((60, 80), 8))
    dataset = load("tfds:voc/2007")
    assert objects(dataset) == objects(load(root))
    assert np.unique(dataset.split("train")[0].mask.read()).tolist() == [8]
