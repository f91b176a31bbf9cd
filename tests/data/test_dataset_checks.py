"""Repairs, refusals, splits, joins and the choice of classes."""

import json
import shutil

import numpy as np
import pytest
from label_files import ids, image, load, objects, refusal, voc_folder, voc_object, voc_xml, write

from ssod_jax.cli import main
from ssod_jax.data.scenes import scenes_dataset
from ssod_jax.data.sources import absolute_source, examine
from ssod_jax.data.splits import fingerprint, training_splits
from ssod_jax.errors import UserError


def table(root, *rows):
    for row in rows:
        image(root / row.split(",")[0])
    return write(root / "train.csv", "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))


def test_repairs_are_made_and_counted_in_one_line(tmp_path):
    rows = "a.jpg,cat,-0.4,5,80.4,40", "b.jpg,cat,7,7,7,7", "c.jpg,cat,50,40,10,5"
    dataset, findings = examine(str(table(tmp_path, *rows)))
    assert objects(dataset) == {"a": [("cat", 0, 5, 80, 40)], "b": [("cat", 7, 7, 7, 7)], "c": [("cat", 10, 5, 50, 40)]}
    assert [example.trainable.item() for example in dataset.split("train")] == [True, False, True]
    assert findings.summary() == [
        "Repaired: boxes with their corners put in order: 1 (c); boxes clipped to the image: 1 (a); "
        "boxes without area, dropped from training: 1 (b)."
    ]


def test_a_voc_point_is_not_a_box_of_one_pixel(tmp_path):
    image(tmp_path / "a.jpg")
    voc_xml(tmp_path / "a.xml", voc_object("cat", (9, 9, 9, 9)), voc_object("cat", (9, 9, 9, 20)))
    assert load(tmp_path).split("all")[0].trainable.tolist() == [False, True]


def test_bad_boxes_name_their_file_and_object(tmp_path):
    rows = "a.jpg,cat,1,1,5,5", "a.jpg,dog,nan,1,5,5", "b.jpg,fox,80,1,90,5", "c.jpg,hen,1,1,inf,5"
    _, first, second, third = refusal(table(tmp_path, *rows)).splitlines()
    assert f"train.csv: object 2 ('dog') of {tmp_path}/a.jpg" in first
    assert "wholly outside the 80×60 image" in second
    assert "not finite" in third


def test_a_declared_size_that_fits_neither_way_is_refused(tmp_path):
    image(tmp_path / "a.jpg")
    voc_xml(tmp_path / "a.xml", voc_object("cat", (1, 1, 9, 9)), size=(160, 120))
    assert "160×120, but the image is 80×60" in refusal(tmp_path)


def test_no_object_is_lost_from_a_crowded_image(tmp_path):
    rows = [f"a.jpg,cat,{x},{y},{x + 2},{y + 2}" for x in range(20) for y in range(20)]
    write(table(tmp_path, rows[0]), "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))
    assert len(load(tmp_path).split("train")[0].boxes) == 400


def test_lookalike_classes_are_reported(tmp_path):
    dataset, findings = examine(str(table(tmp_path, "a.jpg,Cat,1,1,5,5", "b.jpg,cat,1,1,5,5")))
    assert dataset.classes == ("Cat", "cat")
    assert "'Cat' and 'cat'" in findings.summary()[0]


def test_classes_are_selected_and_merged(tmp_path):
    path = table(tmp_path, *(f"{n}.jpg,{name},1,1,5,5" for n, name in enumerate(["car", "bus", "c++", "dog", "dog"])))
    dataset = load(path, classes=["c++", "vehicle=car+bus+tram"])
    assert dataset.classes == ("c++", "vehicle")
    assert [example.labels.tolist() for example in dataset.split("train")] == [[1], [1], [0], [], []]
    assert load(path, classes=["top:2"]).classes == ("bus", "dog")
    assert load(path, classes=["cow", "dog=hound+puppy"], lenient=True).classes == ("dog",)
    assert "Did you mean 'dog'" in refusal(path, classes=["dogs"])
    assert "'car' twice" in refusal(path, classes=["car", "vehicle=car+bus"])


def test_the_same_image_in_train_and_val_is_reported(tmp_path):
    voc_folder(tmp_path, {"train": "ab", "val": "cd"})
    shutil.copy(tmp_path / "JPEGImages/a.jpg", tmp_path / "JPEGImages/d.jpg")
    assert examine(str(tmp_path))[1].summary() == [
        "Note: identical images in different splits: 1 (a in train = d in val)."
    ]


def test_a_val_split_that_overlaps_train_is_refused(tmp_path):
    dataset = load(voc_folder(tmp_path, {"train": "abc", "val": "cd"}))
    for val_split in ("auto", "val", "train"):
        with pytest.raises(UserError, match="overlaps"):
            training_splits(dataset, "train", val_split, 0.1)
    assert training_splits(dataset, "train", "none", 0.1) == (dataset.split("train"), None)


def test_the_holdout_is_a_stable_part_of_train():
    small, large = scenes_dataset(100), scenes_dataset(300)
    assert training_splits(small, "train", "auto", 0.1)[1] == small.split("val")
    train, val = training_splits(large, "train", "holdout", 0.2)
    assert ids([*train, *val]) == ids(large.split("train"))
    assert 40 < len(val) < 80
    assert set(ids(training_splits(small, "train", "holdout", 0.2)[1])) < set(ids(val))
    train, val = training_splits(small, "trainval", "auto", 0.1)
    assert len(train) + len(val) == 120
    assert [len(part) for part in training_splits(scenes_dataset(2), "train", "holdout", 0.01)] == [1, 1]


def test_datasets_join_by_split_and_class_name(tmp_path, monkeypatch):
    voc_folder(tmp_path / "VOC2007", {"train": "a", "test": "t"}, "cat")
    voc_folder(tmp_path / "VOC+2012", {"train": "ab", "test": "u"}, "dog")
    (tmp_path / "VOC+2012/Annotations/u.xml").unlink()
    monkeypatch.chdir(tmp_path)
    source = absolute_source("VOC2007+VOC+2012")
    assert source == f"{tmp_path}/VOC2007+{tmp_path}/VOC+2012"
    dataset = load(source)
    assert [example.labels.item() for example in dataset.split("train")] == [0, 1, 1]
    assert len(set(ids(dataset.split("train")))) == 3
    assert ids(dataset.split("test")) == ids(dataset.split("VOC2007/test")) == ["t"]
    assert "several VOC datasets" in refusal(tmp_path)


def test_the_fingerprint_sees_edits_but_not_moves(tmp_path):
    def taken(root):
        return fingerprint(load(root).split("train"))

    first = taken(voc_folder(tmp_path / "here", {"train": "ab"}))
    root = (tmp_path / "here").rename(tmp_path / "there")
    assert taken(root) == first
    voc_xml(root / "Annotations/a.xml", voc_object("cat", (11, 6, 50, 41)))
    second = taken(root)
    image(root / "JPEGImages/b.jpg")
    assert len({first, second, taken(root)}) == 3


def test_scene_masks_are_exact_and_repeatable():
    for example, again in zip(scenes_dataset(30).split("train"), scenes_dataset(40).split("train"), strict=False):
        np.testing.assert_array_equal(example.image.read(), again.image.read())
        mask = example.mask.read()
        rows, columns = np.nonzero(mask)
        extent = [*example.boxes[:, :2].min(axis=0), *example.boxes[:, 2:].max(axis=0)]
        assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == extent
        assert set(np.unique(mask)) == {0, *(example.labels + 1)}


def test_inspect_counts_draws_and_leaves_the_folder_alone(tmp_path, capsys):
    root, sheet = (
        voc_folder(tmp_path / "voc", {"train": "ab", "val": "c", "trainval": "abc"}, "[b]"),
        tmp_path / "s.png",
    )
    before = sorted(root.rglob("*"))
    flags = ["inspect", f"--data={root}", f"--sheet={sheet}", "--config.data.image_size=160"]
    assert main([*flags, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["classes"] == ["[b]"]
    assert {name: (s["images"], s["objects"]) for name, s in report["splits"].items()} == {
        "train": (2, 2),
        "val": (1, 1),
    }
    assert report["training"]["object_sizes"]["p50"] == pytest.approx(40 * 160 / 80, abs=0.1)
    assert report["training"]["matchable_share"] == 1
    assert sheet.stat().st_size > 10_000
    assert main(flags) == 0
    assert "[b]" in capsys.readouterr().out
    assert sorted(root.rglob("*")) == before


def test_inspect_reports_problems_and_fails(tmp_path, capsys):
    root = voc_folder(tmp_path / "voc", {"train": "ab", "val": "c"})
    voc_xml(root / "Annotations/a.xml", voc_object("cat", (100, 6, 150, 41)))
    voc_xml(root / "Annotations/c.xml", voc_object("fox", (11, 6, 50, 41)))
    assert main(["inspect", f"--data={root}", f"--sheet={tmp_path}/s.png", "--json"]) == 1
    printed = capsys.readouterr()
    outside, stranger = json.loads(printed.out)["problems"]
    assert "a.xml" in outside
    assert "'fox'" in stranger
    assert outside in printed.err


@pytest.mark.parametrize(
    ("source", "cause"), [("nowhere", "no dataset at"), ("scenes:many", "number"), ("scenes:2+", "each side")]
)
def test_a_mistaken_source_is_refused(source, cause):
    assert cause in refusal(source)
