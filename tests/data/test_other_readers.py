"""YOLO, LabelMe and tables, and what all detection formats share."""

import json

import pytest
from label_files import coco_json, ids, image, load, load_quietly, objects, refusal, voc_object, voc_xml, write

from ssod_jax.data.sources import examine

CAT = [("cat", 10, 6, 50, 42)]
YOLO_ROW = "0 0.375 0.4 0.5 0.6\n"


def labelme(path, *shapes):
    listed = [{"label": "cat", "shape_type": kind, "points": points, **dict(*more)} for kind, points, *more in shapes]
    return write(path, json.dumps({"shapes": listed, "imagePath": f"..\\{path.stem}.jpg", "imageData": None}))


WRITERS = {
    "voc": lambda folder: voc_xml(folder / "a.xml", voc_object("cat", (11, 7, 50, 42))),
    "coco": lambda folder: coco_json(folder / "_labels.json", {0: "a.jpg"}, [(0, 1, [10, 6, 40, 36])], {1: "cat"}),
    "yolo": lambda folder: (write(folder / "a.txt", YOLO_ROW), write(folder / "classes.txt", "cat")),
    "labelme": lambda folder: labelme(folder / "a.json", ("rectangle", [[10, 6], [50, 42]])),
    "csv": lambda folder: write(folder / "_labels.csv", "filename,class,xmin,ymin,xmax,ymax\na.jpg,cat,10,6,50,42"),
}


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("val", ["val", "valid", "Validation"])
def test_split_folders_give_the_same_objects_in_every_format(tmp_path, format, val):
    for folder in ("train", val, "test"):
        image(tmp_path / folder / "a.jpg")
        WRITERS[format](tmp_path / folder)
    dataset = load_quietly(tmp_path)
    found = {split: objects(dataset, split) for split in dataset.splits}
    assert found == {"train": {"train/a": CAT}, "val": {f"{val}/a": CAT}, "test": {"test/a": CAT}}


@pytest.mark.parametrize("format", WRITERS)
def test_a_split_folder_without_labels_is_unlabelled(tmp_path, format):
    image(tmp_path / "train/a.jpg"), image(tmp_path / "test/b.jpg")
    WRITERS[format](tmp_path / "train")
    dataset = load(tmp_path)
    assert (ids(dataset.split("test")), dataset.is_labelled("test")) == (["b"], False)


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("others", [True, False])
def test_a_label_without_its_image_is_named(tmp_path, format, others):
    if others:
        image(tmp_path / "other.jpg")
    WRITERS[format](tmp_path)
    assert "its image" in refusal(tmp_path)


def test_several_formats_in_one_folder_need_a_choice(tmp_path):
    image(tmp_path / "a.jpg")
    WRITERS["voc"](tmp_path), WRITERS["yolo"](tmp_path)
    assert f"yolo:{tmp_path}" in refusal(tmp_path)
    assert objects(load(f"yolo:{tmp_path}")) == objects(load(f"voc:{tmp_path}")) == {"a": CAT}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("data.yaml", "path: /elsewhere/pets\ntrain: images/train\nval: ../images/val\nnames: {0: cat, 1: no}"),
        ("pets.yml", "train: [images/train]\nval: C:\\pets\\images\\val\nnames: [cat, no]"),
        ("classes.txt", "\ufeffcat\r\nno\r\n\r\n"),
        ("obj.names", "cat\nno"),
    ],
)
def test_yolo_names_polygons_and_backgrounds(tmp_path, name, content):
    write(tmp_path / name, content)
    for stem in ("train/box", "train/empty", "train/missing", "val/polygon"):
        image(tmp_path / f"images/{stem}.jpg")
    write(tmp_path / "labels/train/box.txt", YOLO_ROW + "\n")
    write(tmp_path / "labels/train/empty.txt", "")
    write(tmp_path / "labels/val/polygon.txt", "1 0.125 0.1 0.625 0.1 0.125 0.7")
    dataset = load_quietly(tmp_path)
    assert objects(dataset, "train") == {"box": CAT, "empty": [], "missing": []}
    assert dataset.is_labelled("train")
    assert objects(dataset, "val") == {"polygon": [("no", 10, 6, 50, 42)]}
    assert dataset.split("val")[0].mask.read()[[10, 40], [15, 48]].tolist() == [2, 0]
    assert [example.mask for example in dataset.split("train") if example.id == "box"] == [None]


def test_a_yolo_description_may_lie_apart_from_its_dataset(tmp_path):
    image(tmp_path / "pets/images/day/a.jpg"), write(tmp_path / "pets/labels/day/a.txt", YOLO_ROW)
    settings = write(tmp_path / "configs/pets.yaml", f"path: {tmp_path}/pets\ntrain: images/day\ntest:\nnames: [cat]")
    assert objects(load_quietly(settings), "train") == {"a": CAT}


def test_names_that_look_the_same_are_the_same(tmp_path):
    image(tmp_path / "e\u0301.jpg")
    rows = [f"\xe9.jpg,{name},{x},1,9,9" for x, name in enumerate(["caf\xe9", "cafe\u0301 ", "12", "12.0"])]
    write(tmp_path / "boxes.csv", "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))
    assert load_quietly(tmp_path).classes == ("12", "caf\xe9")


def test_bad_yolo_rows_are_named_by_line(tmp_path):
    image(tmp_path / "a.jpg"), write(tmp_path / "classes.txt", "cat")
    write(tmp_path / "a.txt", f"{YOLO_ROW}3 .5 .5 .1 .1\n0 .5 .5 .1 .1 .9\n0 30 20 10 10\n0 nan .5 .1 .1")
    message = refusal(tmp_path)
    causes = "line 2: the class 3", "line 3: expected", "wholly outside", "not finite"
    assert [cause for cause in causes if cause not in message] == []


def test_labelme_shapes(tmp_path):
    image(tmp_path / "a.jpg")
    labelme(
        tmp_path / "a.json",
        ("rectangle", [[50, 40], [10, 5]]),
        ("circle", [[65, 20], [65, 30]]),
        ("polygon", [[0, 50], [10, 50], [10, 60]], {"group_id": 1}),
        ("polygon", [[20, 50], [30, 50], [30, 60]], {"group_id": 1}),
    )
    dataset = load_quietly(tmp_path)
    assert objects(dataset) == {"a": [("cat", 10, 5, 50, 40), ("cat", 55, 10, 75, 30), ("cat", 0, 50, 30, 60)]}
    assert dataset.split("all")[0].mask.read()[[20, 51, 51, 51], [65, 8, 15, 28]].tolist() == [1, 1, 0, 1]


@pytest.mark.parametrize(
    "content",
    [
        "YMAX,Class,xmax,FileName,ymin,Xmin\n42,cat,50,a.jpg,6,10",
        "\ufefffilename;class;xmin;ymin;xmax;ymax\r\n\r\n;;;;;\r\na.jpg;cat;10,0;6;50;42\r\n",
        'My boxes\n\nfilename\twidth\theight\tclass\tx min\ty min\tx max\ty max\na.jpg\t80\t60\t"cat"\t10\t6\t50\t42',
        "filename,x_from,y_from,width,height,sign_class,sign_id\na.jpg,10,6,40,36,cat,0",
    ],
    ids=["any order", "from a spreadsheet", "title and tabs", "RTSD"],
)
def test_table_dialects(tmp_path, content):
    image(tmp_path / "frames/a.jpg")
    table = write(tmp_path / "boxes.csv", content)
    assert objects(load_quietly(tmp_path)) == objects(load_quietly(table)) == {"a": CAT}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"a.jpg,cat,10,six,50,42", "line 2: ymin"),
        (b"a.jpg,,10,6,50,42", "line 2: the class is empty"),
        (b"a.jpg,cat,0.1,0.1,0.5,0.5", "fractions"),
        (b"a.jpg,c\xe4t,10,6,50,42", "UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, row, cause):
    image(tmp_path / "a.jpg")
    assert cause in refusal(write(tmp_path / "boxes.csv", b"filename,class,xmin,ymin,xmax,ymax\n" + row).parent)


@pytest.mark.parametrize("frames", [".", "images"])
def test_gtsdb(tmp_path, frames):
    for stem in ("00000", "00599", "00600"):
        image(tmp_path / frames / f"{stem}.jpg")
    image(tmp_path / "11/00000.ppm")  # A crop of a sign, as in the official archive.
    write(tmp_path / "gt.txt", "00000.ppm;10;6;49;41;11\n00600.ppm;0;0;9;9;2\n00600.ppm;0;0;9;9;2\n")
    dataset, findings = examine(str(tmp_path), classes=["danger=11+18", "prohibitory=0+1+2"])
    assert objects(dataset, "train") == {"00000": [("danger", 10, 6, 50, 42)], "00599": []}
    assert objects(dataset, "test") == {"00600": [("prohibitory", 0, 0, 10, 10)]}
    assert findings.summary() == ["Repaired: repeated rows dropped: 1 (00600)."]
    assert load(tmp_path / "gt.txt").classes == ("2", "11")
