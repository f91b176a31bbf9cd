import json

import pytest
from score_cases import square, write_image, write_json, write_voc

from ssod_jax.cli import main

VAL = {"a": [("cat", square(0)), ("cat", square(1))], "b": [("[b]dog", square(0))], "empty": []}


@pytest.fixture(scope="module")
def voc(tmp_path_factory):
    splits = {"train": {"t": [("cat", square(0))]}, "val": VAL, "test": {"u": None}}
    return write_voc(tmp_path_factory.mktemp("voc"), splits)


def row(image="a.jpg", label="cat", box=None, score=0.05):
    return {"image": str(image), "label": label, "score": score, "box": box or square(0)}


@pytest.fixture
def score(tmp_path, capsys):
    def run(rows, data, *flags, encoding="utf-8"):
        code = main(["score", str(write_json(tmp_path / "found.json", rows, encoding)), f"--data={data}", *flags])
        out, err = capsys.readouterr()
        return (json.loads(out) if "--json" in flags and not code else out), err, code

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_images_are_found_by_path_or_stem_and_an_undetected_class_scores_zero(voc, score, encoding):
    names = voc / "JPEGImages/a.jpg", "C:\\elsewhere\\empty.png", "a"
    rows = [row(name, box=square(place // 2), score=0.3 - place / 10) for place, name in enumerate(names)]
    scores, _, _ = score(rows, voc, "--json", "--threshold=0.15", encoding=encoding)
    assert scores["by_class"]["voc07_map"] == {"cat": pytest.approx(28 / 33), "[b]dog": 0}
    assert scores["voc12_map"] == pytest.approx(5 / 12)
    assert (scores["recall"], scores["false_share"]) == (pytest.approx(1 / 3), 0.5)
    assert (scores["split"], scores["images"], scores["max_detections"]) == ("val", 3, 100)


def test_the_table_names_protocols_classes_and_the_limit(voc, score):
    out, _, code = score([], voc)
    assert code == 0
    assert all(text in out for text in ("VOC07 mAP", "11 points", "COCO AR100", "[b]dog", "Detection limit: 100"))


def test_what_is_left_out_or_cut_is_said(voc, score):
    rows = [row("t.jpg"), row(label="bird"), *[row(score=0.5)] * 150]
    scores, err, _ = score(rows, voc, "--json")
    assert scores["by_class"]["voc12_map"]["cat"] == 0.5
    assert all(text in err for text in ("'bird'", "outside the split", "150 detections of one class", "understated"))


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([row("nowhere.jpg")], [], "'nowhere.jpg', which is not in this dataset"),
        ([row("t.jpg")], [], "--split"),
        ([row(label="bird")], [], "dataset has only"),
        ([row(box=[50, 50, 10, 10])], [], "negative size"),
        ([row(score=float("nan"))], [], "not a JSON list"),
        ([row(), {"image": "a.jpg", "score": 1, "box": square(0)}], [], "detection 1 has no 'label'"),
        ({"boxes": []}, [], "not a JSON list"),
        ([], ["--split=test"], "no labels"),
        ([], ["--max-detections=5"], "over 10"),
        ([], ["--object-sizes", "50", "60"], "no objects"),
    ],
)
def test_mistakes_get_one_message(voc, score, rows, flags, message):
    out, err, code = score(rows, voc, *flags)
    assert (code, out) == (1, "")
    assert message in err


@pytest.fixture
def coco(tmp_path):
    """Two images of one stem, listed against the order of their ids, and categories numbered with a gap."""
    images = [{"id": 9, "file_name": "x/a.png"}, {"id": 4, "file_name": "y/a.png"}]
    for shade, image in enumerate(images):
        write_image(tmp_path / "coco" / image["file_name"], shade)
    objects = [{"id": 0, "image_id": 9, "category_id": 7, "bbox": [20, 0, 50, 50], "area": 900}]
    categories = [{"id": 1, "name": "cat"}, {"id": 7, "name": "dog"}]
    return write_json(tmp_path / "coco/val.json", {"images": images, "annotations": objects, "categories": categories})


def test_coco_results_use_the_files_ids_areas_and_order(coco, score):
    rows = [{"image_id": image, "category_id": 7, "bbox": [20, 0, 50, 50], "score": 0.05} for image in (9, 4)]
    scores, _, _ = score(rows, coco, "--json")
    assert scores["coco_ap"] == pytest.approx(0.5)  # Of equal scores, pycocotools takes the lower image id first.
    assert (scores["coco_ap_small"], scores["coco_ap_medium"]) == (pytest.approx(1), None)
    assert score({"annotations": rows}, coco, "--json")[0] == scores
    assert "image id 5" in score([rows[0] | {"image_id": 5}], coco)[1]


def test_a_stem_that_two_images_share_needs_a_path(coco, score):
    assert "could be any of" in score([row("a.png", "dog")], coco)[1]
    scores, _, _ = score([row(coco.parent / "y/../x/a.png", "dog", [20, 0, 70, 50])], coco, "--json")
    assert scores["voc12_map"] == 1
