import json
import pickle

import numpy as np
import pytest
from label_files import coco_json, image, load, load_quietly, objects, refusal, write
from pycocotools import mask as oracle

from ssod_jax.data.splits import training_splits
from ssod_jax.errors import UserError

BOX = [10, 5, 40, 35]


def two_splits(root, train, val):
    for split, categories in (("train", train), ("val", val)):
        image(root / split / f"{split}.jpg")
        annotations = [(5, key, BOX) for key, name in categories.items() if name != "animals"]
        coco_json(root / "annotations" / f"instances_{split}.json", {5: f"{split}.jpg"}, annotations, categories)
    return root


def test_text_ids_and_windows_paths(tmp_path):
    image(tmp_path / "media/a.png")
    labels = coco_json(tmp_path / "labels.json", {"a7": "..\\media\\a.png"}, [("a7", 1, BOX)], {1: "cat"})
    assert objects(load_quietly(tmp_path)) == objects(load_quietly(labels)) == {"a": [("cat", 10, 5, 50, 40)]}
    assert load(tmp_path).coco_ids("train") == ({"a": "a7"}, {"cat": 1})


def test_two_candidates_for_an_image_is_an_error_unless_the_path_chooses(tmp_path):
    first, second = image(tmp_path / "x/a.png"), image(tmp_path / "y/a.png")
    message = refusal(coco_json(tmp_path / "labels.json", {1: "..\\media\\a.png"}, [(1, 1, BOX)], {1: "cat"}))
    assert str(first) in message
    assert str(second) in message
    labels = coco_json(tmp_path / "labels.json", {1: "y/a.png", 2: "x/a.png"}, [(1, 1, BOX)], {1: "cat"})
    assert objects(load(labels)) == {"y/a": [("cat", 10, 5, 50, 40)], "x/a": []}


def test_classes_match_by_name_and_each_file_keeps_its_ids(tmp_path):
    dataset = load_quietly(two_splits(tmp_path, {0: "animals", 1: "cat", 7: "dog"}, {0: "animals", 1: "dog", 2: "cat"}))
    assert dataset.classes == ("cat", "dog")
    assert dataset.split("val")[0].labels.tolist() == [1, 0]
    assert dataset.coco_ids("train").categories == {"cat": 1, "dog": 7}
    assert dataset.coco_ids("val") == ({"val": 5}, {"cat": 2, "dog": 1})
    assert sorted(dataset.coco_ids("train+val").images.values()) == [1, 2]


def test_a_class_with_id_zero_is_not_background(tmp_path):
    assert load_quietly(two_splits(tmp_path, {0: "cat", 1: "dog"}, {0: "cat"})).classes == ("cat", "dog")


def test_a_class_only_in_validation_is_an_error(tmp_path):
    two_splits(tmp_path, {1: "cat"}, {1: "cat", 2: "fox"})
    with pytest.raises(UserError, match="'fox'"):
        training_splits(load(tmp_path), "train", "auto", 0.1)
    assert training_splits(load(tmp_path, classes=["cat"]), "train", "auto", 0.1)[1]


def test_polygons_runs_and_crowds_are_drawn_as_pycocotools_draws_them(tmp_path):
    triangle, small, crowd = [5, 5, 60.5, 8, 30, 50], np.zeros((60, 80), np.uint8), np.zeros((60, 80), bool)
    small[10:20, 25:35] = 1
    crowd[:, 50:] = True
    runs = oracle.encode(np.asfortranarray(small))
    annotations = [
        (1, 2, [25, 10, 10, 10], {"segmentation": runs | {"counts": runs["counts"].decode()}}),
        (1, 1, [5, 5, 55.5, 45], {"segmentation": [[1, 1, 2, 2], triangle], "area": 1200}),
        (1, 1, [50, 0, 30, 60], {"segmentation": {"size": [60, 80], "counts": [3000, 1800]}, "iscrowd": 1}),
    ]
    image(tmp_path / "a.jpg")
    (example,) = load(coco_json(tmp_path / "x.json", {1: "a.jpg"}, annotations, {1: "cat", 2: "dog"})).split("all")
    inside = oracle.decode(oracle.frPyObjects([triangle], 60, 80))[..., 0] > 0
    np.testing.assert_array_equal(example.mask.read(), np.select([small > 0, inside, crowd], [2, 1, 255]))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(example)).mask.read(), example.mask.read())  # As workers.
    assert example.trainable.tolist() == [True, True, False]
    assert example.areas.tolist() == [100, 1200, 1800]


def test_a_polygon_of_two_points_is_skipped_and_its_object_kept(tmp_path):
    line, square = {"segmentation": [[10, 5, 50, 40]]}, {"segmentation": [[60, 0, 70, 0, 70, 10, 60, 10]]}
    image(tmp_path / "a.jpg"), image(tmp_path / "b.jpg")
    annotations = [(1, 1, BOX, line), (2, 1, BOX, line), (2, 1, [60, 0, 10, 10], square)]
    dataset = load_quietly(coco_json(tmp_path / "train.json", {1: "a.jpg", 2: "b.jpg"}, annotations, {1: "cat"}))
    alone, mixed = dataset.split("train")
    assert (len(alone.boxes), alone.mask, len(mixed.boxes)) == (1, None, 2)
    assert mixed.mask.read()[[20, 5, 55], [30, 65, 5]].tolist() == [255, 1, 0]


def test_every_problem_is_listed_in_one_pass(tmp_path):
    image(tmp_path / "a.jpg")
    annotations = [(1, 1, [float("nan"), 0, 5, 5]), (1, 9, BOX), (1, 1, [1, 2]), (3, 1, BOX), (1, 1, [90, 0, 5, 5])]
    message = refusal(coco_json(tmp_path / "x.json", {1: "a.jpg", 2: "gone.jpg"}, annotations, {1: "cat"}))
    causes = "not finite", "unlisted category 9", "four numbers", "image id '3'", "wholly outside", "'gone.jpg'"
    assert [cause for cause in causes if cause not in message] == []


def test_a_file_without_annotations_is_an_unlabelled_split(tmp_path):
    two_splits(tmp_path, {1: "cat"}, {1: "cat"})
    image(tmp_path / "test2017/t.jpg")
    write(tmp_path / "annotations/image_info_test2017.json", json.dumps({"images": [{"id": 9, "file_name": "t.jpg"}]}))
    write(tmp_path / "annotations/captions_train.json", json.dumps({"images": [{"id": 5, "file_name": "train.jpg"}]}))
    dataset = load_quietly(tmp_path)
    assert (dataset.is_labelled("val"), dataset.is_labelled("test")) == (True, False)
    assert dataset.coco_ids("test").images == {"t": 9}


def test_a_damaged_file_is_named(tmp_path):
    labels = two_splits(tmp_path, {1: "cat"}, {1: "cat"}) / "annotations/instances_val.json"
    for length in (-20, 5):
        write(labels, labels.read_bytes()[:length])
        assert "instances_val.json is not a valid" in refusal(tmp_path)
