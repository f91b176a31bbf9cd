"""What labelling tools write is read, or refused by name."""

import json
import math

import pytest
from label_files import (
    CAT,
    YOLO_CAT,
    coco_json,
    cvat_xml,
    image,
    labelled,
    load,
    load_quietly,
    objects,
    refusal,
    splits,
    voc_object,
    voc_xml,
    write,
)

from ssod_jax.data.sources import examine
from ssod_jax.evaluation.models import positions
from ssod_jax.evaluation.saved import read_detections
from ssod_jax.evaluation.split import dataset_split

BOX = 'label="cat" xtl="10" ytl="6" xbr="50" ybr="42"'
HEADER = "filename,class,xmin,ymin,xmax,ymax"
OPEN_IMAGES = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsGroupOf"
VOC_CAT = voc_object("cat", (11, 7, 50, 42))
UNREAD = {
    "via_region_data.json": '{"a.jpg1": {"filename": "a.jpg", "regions": [{"shape_attributes": {"x": 1}}]}}',
    "export.json": '[{"data": {"image": "/upload/a.jpg"}, "annotations": [{"result": [{"type": "rectanglelabels"}]}]}]',
    "export.ndjson": '{"data_row": {"external_id": "a.jpg"}, "bounding_box": {"top": 1}}',
    "day/a.jpg.json": '{"objects": [{"classTitle": "cat", "points": {"exterior": [[1, 2], [9, 9]]}}]}',
    "day/a.txt": "Car 0.00 0 -1.58 10.0 6.0 50.0 42.0 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59",
    "day/a.xml": "<doc><outputs><item><name>cat</name></item></outputs></doc>",
    "day/a.csv": "1,2,9,9,cat",
    "day/_annotations.txt": "a.jpg 10,6,50,42,0",
    "data.csv": "a.jpg,10,6,50,42,cat",
    "cats.mat": "MATLAB 5.0",
    "day/a.box": "10 6 50 42",
    "day/a_label.txt": "0 0.5 0.5 0.2 0.2",
    "labels.h5": "\0",
    "annotations.json.gz": "\0",
    "index": "day/a.jpg 10 6 50 42",
    "dlib.xml": "<dataset><images><image file='day/a.jpg'><box top='6' left='10'/></image></images></dataset>",
}


@pytest.mark.parametrize("file", UNREAD)
def test_an_unknown_format_is_named_and_never_becomes_recognition(tmp_path, file):
    image(tmp_path / "day/a.jpg")
    image(tmp_path / "night/b.jpg")
    write(tmp_path / file, UNREAD[file])
    assert file in refusal(tmp_path)
    assert load(f"folders:{tmp_path}").classes == ("day", "night")


def test_what_lies_around_folders_of_classes_is_no_label(tmp_path):
    image(tmp_path / "day/a.jpg")
    image(tmp_path / "night/b.jpg")
    for file in ("day/a.xmp", "day/a.MOV", "day/Thumbs.db", "labels.txt", "train.py", "train.zip", "Makefile"):
        write(tmp_path / file, "day\nnight")
    assert load_quietly(tmp_path).classes == ("day", "night")


def test_images_and_their_masks_are_not_two_classes(tmp_path):
    image(tmp_path / "img/a.jpg")
    image(tmp_path / "masks/a.png")
    assert "Found no labels" in refusal(tmp_path)


@pytest.mark.parametrize("format", ["voc", "yolo", "labelme", "coco", "csv", "cvat", "createml"])
def test_one_splits_labels_in_an_unknown_format_are_named(tmp_path, format):
    labelled(tmp_path, format, "train/t.jpg", table="train/boxes")
    image(tmp_path / "val/a.jpg")
    write(tmp_path / "val/via_region_data.json", UNREAD["via_region_data.json"])
    assert "via_region_data.json" in refusal(tmp_path)


@pytest.mark.parametrize("format", ["coco", "csv", "cvat", "createml"])
@pytest.mark.parametrize("damage", [lambda data: data[:25], lambda data: data.decode().encode("utf-16"), lambda _: b""])
def test_a_damaged_label_file_is_named(tmp_path, format, damage):
    labelled(tmp_path, format, "images/a.jpg", table="train")
    labelled(tmp_path, format, "images/b.jpg", table="val")
    (file,) = tmp_path.glob("val.*")
    write(file, damage(file.read_bytes()))
    assert file.name in refusal(tmp_path)


@pytest.mark.parametrize(("format", "odd"), [("voc", "b.json"), ("yolo", "b.csv"), ("labelme", "b.mat")])
def test_an_odd_label_file_among_others_is_named(tmp_path, format, odd):
    image(labelled(tmp_path, format, "a.jpg") / "b.jpg")
    write(tmp_path / odd, "[10, 6, 50, 42]")
    assert odd in refusal(tmp_path)


def test_cvat_for_images(tmp_path):
    for name in ("images/Train/a.jpg", "images/Validation/a.jpg", "images/Test/c.jpg"):
        image(tmp_path / name)
    labels = "<label><name>dog</name></label><label><name>cat</name></label>"
    shapes = '<polygon label="dog" points="5,5;25,5;25,30"/><ellipse label="dog" cx="40" cy="30" rx="9" ry="5"/>'
    cvat_xml(
        tmp_path / "annotations.xml",
        f"<meta><project><labels>{labels}</labels></project></meta>",
        f'<image name="a.jpg" subset="Train" width="80" height="60"><box {BOX}/>{shapes}<tag label="dusk"/></image>',
        f'<image name="a.jpg" subset="Validation"><box {BOX}><attribute name="age">2</attribute></box></image>',
        '<image name="c.jpg" subset="Test"/>',
    )
    dataset, findings = examine(str(tmp_path))
    assert (dataset.classes, findings.problems) == (("dog", "cat"), [])
    assert splits(dataset) == {"train": "Train/a", "val": "Validation/a", "test": "c"}
    assert objects(dataset)["Train/a"] == [CAT, ("dog", 5, 5, 25, 30), ("dog", 31, 25, 49, 35)]
    assert dataset.split("train")[0].mask.read()[30, 40] == 1
    assert "not objects" in findings.summary()[0]


def test_cvat_for_video(tmp_path):
    for frame in range(3):
        image(tmp_path / f"images/frame_{frame:06}.PNG")
    boxes = f'<box frame="0" outside="0" {BOX[12:]}/><box frame="1" outside="1" {BOX[12:]}/>'
    cvat_xml(tmp_path / "annotations.xml", f'<track id="0" label="cat">{boxes}</track>')
    assert objects(load_quietly(tmp_path)) == {"frame_000000": [CAT], "frame_000001": [], "frame_000002": []}


@pytest.mark.parametrize("keys", [("image", "annotations"), ("imagefilename", "annotation")])
@pytest.mark.parametrize("file", ["a.json", "_annotations.createml.json"])
def test_createml(tmp_path, keys, file):
    image(tmp_path / "a.jpg")
    box = {"label": "cat", "coordinates": {"x": 30, "y": 24, "width": 40, "height": 36}}
    write(tmp_path / file, json.dumps([dict(zip(keys, ("a.jpg", [box]), strict=True))], indent=2))
    assert objects(load_quietly(tmp_path)) == {"a": [CAT]}


def test_open_images(tmp_path):
    image(tmp_path / "validation/data/00a1.jpg")
    rows = [f"{name},xclick,/m/01,1,0.125,0.625,0.1,0.7,0,{group}" for name, group in [("00a1", 0), ("00a1", 1)]]
    write(tmp_path / "validation/labels/detections.csv", "\n".join([OPEN_IMAGES, *rows, "ff" + rows[0]]))
    write(tmp_path / "validation/metadata/classes.csv", "/m/02,dog\n/m/01,cat")
    dataset, findings = examine(str(tmp_path))
    assert (objects(dataset, "val"), findings.problems) == ({"00a1": [CAT, CAT]}, [])
    assert dataset.split("val")[0].crowd.tolist() == [False, True]
    assert "not here, left out: 1 (ff00a1)" in findings.summary()[0]


@pytest.mark.parametrize("bbox", [{}, {"bbox": None}, {"bbox": []}])
@pytest.mark.parametrize(
    "outline",
    [
        [[10, 6, 30, 6, 30, 20], [40, 30, 50, 30, 50, 42]],
        {"size": [60, 80], "counts": [606, *[36, 24] * 39, 36, 1818]},
    ],
)
def test_a_coco_outline_without_a_bbox_gives_its_extent(tmp_path, bbox, outline):
    content = json.loads((labelled(tmp_path, "coco", "a.jpg") / "boxes.json").read_text())
    content["annotations"] = [{"image_id": 0, "category_id": 1, "segmentation": outline, **bbox}]
    write(tmp_path / "boxes.json", json.dumps(content))
    assert objects(load_quietly(tmp_path)) == {"a": [CAT]}


@pytest.mark.parametrize(
    ("row", "has_mask"),
    [
        (f"{YOLO_CAT} 7", False),
        (f"{YOLO_CAT} 0", False),
        ("0 0.125 0.1 0.625 0.1 0.625 0.7 0.125 0.7 12", True),
        ("0 0.125 0.1 0.625 0.1 0.625 0.7", True),
        (f"{YOLO_CAT} 0.2 0.3 2 0.5 0.4 2", False),
        (f"{YOLO_CAT} 0.2 0.3 2.000000 0 0 0 0.5 0.4 1", False),
        (f"{YOLO_CAT} 0.2 0.3 1 0.5 0.4 1", False),
        (f"{YOLO_CAT} 0.2 0.3 0.6 0.2 0.3 0.6 0.4 0.2", False),
    ],
)
def test_tracks_and_keypoints_leave_a_yolo_box_alone(tmp_path, row, has_mask):
    write(labelled(tmp_path, "yolo", "a.jpg") / "a.txt", row)
    dataset = load(tmp_path)
    assert (objects(dataset), dataset.split("all")[0].mask is not None) == ({"a": [CAT]}, has_mask)


def test_a_yolo_row_with_a_score_is_refused(tmp_path):
    write(labelled(tmp_path, "yolo", "a.jpg") / "a.txt", f"{YOLO_CAT} 0.93")
    assert "a.txt, line 1" in refusal(tmp_path)


def test_voc_objects_may_be_wrapped(tmp_path):
    voc_xml(labelled(tmp_path, "voc", "a.jpg") / "a.xml", f"<objects>{VOC_CAT}{VOC_CAT}</objects>")
    assert objects(load_quietly(tmp_path)) == {"a": [CAT, CAT]}
    voc_xml(tmp_path / "a.xml", VOC_CAT.replace("object>", "item>"))
    assert "a.xml has boxes" in refusal(tmp_path)


def turned(format, degrees):
    """The label file for `CAT`, turned about its centre."""
    attribute = f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
    centred = f"<robndbox><cx>30</cx><cy>24</cy><w>40</w><h>36</h><angle>{math.radians(degrees)}</angle></robndbox>"
    shape = {"label": "cat", "shape_type": "rectangle", "points": [[10, 6], [50, 42]], "rotation": degrees}
    box = {"image_id": 1, "category_id": 1, "bbox": [10, 6, 40, 36], "attributes": {"rotation": degrees}}
    coco = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [box], "categories": [{"id": 1, "name": "cat"}]}
    return {
        "cvat": ("x.xml", f'<annotations><image name="a.jpg"><box {BOX} rotation="{degrees}"/></image></annotations>'),
        "voc": ("a.xml", f"<annotation>{voc_object('cat', (11, 7, 50, 42), attribute)}</annotation>"),
        "robndbox": ("a.xml", f"<annotation><object><name>cat</name>{centred}</object></annotation>"),
        "coco": ("x.json", json.dumps(coco)),
        "labelme": ("a.json", json.dumps({"shapes": [shape]})),
        "csv": ("x.csv", f"{HEADER},rotation\na.jpg,cat,10,6,50,42,{degrees}"),
    }[format]


@pytest.mark.parametrize("format", ["cvat", "voc", "robndbox", "coco", "labelme", "csv"])
@pytest.mark.parametrize(
    ("degrees", "box"), [(0, CAT[1:]), (90, (12, 4, 48, 44)), (350, (7.18, 2.8, 52.82, 45.2))], ids=str
)
def test_a_turned_box_gives_its_extent(tmp_path, format, degrees, box):
    image(tmp_path / "a.jpg")
    file, content = turned(format, degrees)
    write(tmp_path / file, content)
    dataset, findings = examine(str(tmp_path))
    assert objects(dataset) == {"a": [("cat", *box)]}
    assert findings.repairs == ({"turned boxes replaced by their upright extent": ["a"]} if degrees else {})


@pytest.mark.parametrize("box", [(0.1, 0.1, 0.5, 0.6), (0.1, 0.1, 1.002, 0.6), (0, 0, 1, 1)])
@pytest.mark.parametrize("format", ["coco", "csv", "voc"])
def test_fractions_where_pixels_are_due_are_refused(tmp_path, format, box):
    labelled(tmp_path, format, "a.jpg")
    if format == "coco":
        file = coco_json(tmp_path / "boxes.json", {1: "a.jpg"}, [(1, 1, box)], {1: "cat"})
    elif format == "csv":
        file = write(tmp_path / "boxes.csv", f"{HEADER}\na.jpg,cat,{','.join(map(str, box))}")
    else:
        file = voc_xml(tmp_path / "a.xml", voc_object("cat", box))
    message = refusal(tmp_path)
    assert file.name in message
    assert "fractions" in message


def test_a_repeated_category_id_is_refused(tmp_path):
    content = json.loads((labelled(tmp_path, "coco", "a.jpg") / "boxes.json").read_text())
    content["categories"].append({"id": 1, "name": "dog"})
    write(tmp_path / "boxes.json", json.dumps(content))
    assert "boxes.json: the category id 1 is both 'cat' and 'dog'" in refusal(tmp_path)


@pytest.mark.parametrize("one", [1.0, "1", "1.0"])
def test_coco_ids_may_be_written_as_floats(tmp_path, one):
    image(tmp_path / "a.jpg")
    coco_json(tmp_path / "boxes.json", {1: "a.jpg"}, [(one, one, [10, 6, 40, 36])], {1.0: "cat"})
    assert objects(load_quietly(tmp_path)) == {"a": [CAT]}


@pytest.mark.parametrize("format", ["voc", "yolo", "labelme", "coco", "csv", "cvat", "createml"])
def test_a_no_break_space_around_a_class_changes_nothing(tmp_path, format):
    for file in labelled(tmp_path, format, "a.jpg").iterdir():
        if file.suffix != ".jpg":
            write(file, file.read_text().replace("cat", "\xa0cat\xa0").replace("\xa0cat\xa0egor", "categor"))
    assert objects(load_quietly(tmp_path)) == {"a": [CAT]}


def test_a_no_break_space_within_a_class_is_a_space(tmp_path):
    image(tmp_path / "a.jpg")
    write(tmp_path / "boxes.csv", f"{HEADER}\na.jpg,big cat,10,6,50,42\na.jpg,big\xa0cat,1,1,9,9")
    assert load_quietly(tmp_path).classes == ("big cat",)
    assert positions(["dog", "big\xa0cat"], ["big cat"]).tolist() == [-1, 0]  # As a stored run may spell it.


@pytest.mark.parametrize(
    "row",
    [
        {"image_id": 0.0, "category_id": 1.0, "bbox": [10, 6, 40, 36]},
        {"image": "a.jpg", "label": "\xa0cat", "box": [10, 6, 50, 42]},
    ],
)
def test_saved_detections_may_be_as_untidy(tmp_path, row):
    split = dataset_split(load(labelled(tmp_path / "set", "coco", "a.jpg")))
    found = read_detections(write(tmp_path / "found.json", json.dumps([row | {"score": 1}])), split)
    assert (found.labels.tolist(), found.boxes.tolist()) == ([0], [list(CAT[1:])])


def test_one_pixel_among_real_boxes_is_no_fraction(tmp_path):
    labelled(tmp_path, "csv", "a.jpg", "b.jpg")
    write(tmp_path / "boxes.csv", f"{HEADER}\na.jpg,cat,0,0,1,1\nb.jpg,cat,10,6,50,42")
    assert objects(load_quietly(tmp_path))["a"] == [("cat", 0, 0, 1, 1)]


@pytest.mark.parametrize(
    ("old", "new", "cause"), [("rectangle", "box", "unknown type"), ("cat", " ", "without a name")]
)
def test_a_labelme_shape_that_is_not_understood_is_named(tmp_path, old, new, cause):
    file = labelled(tmp_path, "labelme", "a.jpg") / "a.json"
    write(file, file.read_text().replace(old, new))
    assert f"{file}: " in refusal(tmp_path)
    assert cause in refusal(tmp_path)
