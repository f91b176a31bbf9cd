"""The user's own splits are used, or refused. They are never replaced without a word."""

import json
import logging
import os
import shutil

import numpy as np
import PIL.Image
import pytest
from label_files import (
    CAT,
    YOLO_CAT,
    ids,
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

from ssod_jax.cli import main
from ssod_jax.data.probing import duplicates
from ssod_jax.data.sources import examine
from ssod_jax.data.splits import fingerprint, training_splits

FORMATS = ("voc", "yolo", "labelme", "coco", "csv", "cvat", "createml")
GIVEN = {"train": "a1 a2", "val": "b1", "test": "c1"}
HEADER = "filename,class,xmin,ymin,xmax,ymax"


def flat(root, format):
    return labelled(root, format, "images/a1.jpg", "images/a2.jpg", "images/b1.jpg", "images/c1.jpg")


def in_folders(root, format, *folders):
    for folder, stems in zip(folders, GIVEN.values(), strict=False):
        labelled(root, format, *(f"{folder}/{stem}.jpg" for stem in stems.split()), table=f"{folder}/boxes")
    return root


def write_lists(root, files, line="{}", top=""):
    for file, stems in zip(files, GIVEN.values(), strict=False):
        write(root / file, top + "".join(f"{line.format(stem)}\r\n" for stem in stems.split()))


def three(pattern, words="train val test"):
    return [pattern.format(word) for word in words.split()]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "files",
    [
        three("ImageSets/main/{}.TXT", "Train Validation TEST"),
        three("{}.txt"),
        three("2007_{}.txt"),
        three("splits/{}list.txt", "train valid test"),
        three("lists/{}_files.lst", "training dev testing"),
    ],
    ids=lambda files: files[1],
)
def test_lists_are_the_splits(tmp_path, format, files):
    write_lists(flat(tmp_path, format), files)
    dataset, findings = examine(str(tmp_path))
    assert (splits(dataset), findings.problems, findings.unused) == (GIVEN, [], [])
    assert all(file in findings.account()[0] for file in files)


@pytest.mark.parametrize("format", ["voc", "yolo", "coco"])
@pytest.mark.parametrize(
    ("suffix", "top", "line"),
    [
        ("txt", "", "{}  1"),
        ("txt", "\ufeff# made by split.py\n", "./images/{}.jpg"),
        ("txt", "", "JPEGImages/{0}.jpg Annotations/{0}.xml"),
        ("txt", "", "C:\\My Data\\{}.JPG\t10,6,50,42,0"),
        ("csv", "image_id,weather\n,\n", "{},rain"),
        ("csv", ",filename\n", '7,"{}.jpg"'),
    ],
)
def test_a_list_may_have_more_than_names(tmp_path, format, suffix, top, line):
    write_lists(flat(tmp_path, format), three(f"{{}}.{suffix}"), line, top)
    assert splits(load_quietly(tmp_path)) == GIVEN


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("data.yaml", "train: one\nval: two\ntest: three"),
        ("data.yaml", "Train: ./one/\nValidation: two\nTEST: three\nNames: [cat]"),
        ("pets.YML", "train_path: one\nvalid_path: two\ntest_path: three\nclasses: [cat]"),
        ("conf/pets.yaml", "path: ..\ntrainImages: one\nval-dir: two\ntestset: [three]"),
        ("data.yaml", "splits:\n  train: {images: one}\n  val: {images: two}\n  test: {images: three}"),
        ("data.yaml", "path: /content/pets\ntrain: one\nval: two\ntest: three\nnc: 1"),
        ("data.yaml", "train: D:\\pets\\one\nval: D:\\pets\\two\ntest: D:\\pets\\three"),
        ("obj.data", "classes = 1\ntrain = data/x.txt\nvalid = data/y.txt\ntest=data/z.txt\nbackup = backup/"),
        ("cfg/pets.data", "TRAIN=x.txt\nVal=y.txt\nTest=z.txt\neval=coco"),
    ],
)
@pytest.mark.parametrize("format", ["yolo", "voc"])
def test_settings_name_the_splits(tmp_path, format, file, text):
    in_folders(tmp_path, format, "one", "two", "three")
    write_lists(tmp_path, ["x.txt", "y.txt", "z.txt"] if file.endswith(".data") else [], "{}.jpg")
    write(tmp_path / file, text)
    assert splits(load_quietly(tmp_path)) == GIVEN
    assert splits(load_quietly(tmp_path / file)) == GIVEN


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "folders",
    [three("{}set"), three("{}Images", "Train Val Test"), three("{}DATA", "TRAIN VALID TEST"), three("x/imgs{}2")],
    ids=lambda folders: folders[0],
)
def test_folders_are_the_splits(tmp_path, format, folders):
    assert splits(load_quietly(in_folders(tmp_path, format, *folders))) == GIVEN


def test_folders_of_classes_have_splits_too(tmp_path):
    for folder in ("TrainSet/bus", "TrainSet/train", "TestSet/bus", "TestSet/train"):
        image(tmp_path / folder / f"{folder[:2]}.jpg")
    assert splits(load_quietly(tmp_path)) == {"train": "bus/Tr train/Tr", "test": "bus/Te train/Te"}


def test_the_images_names_may_be_the_splits(tmp_path):
    labelled(tmp_path, "voc", "train_1.jpg", "train_2.jpg", "test_1.jpg")
    assert splits(load_quietly(tmp_path)) == {"train": "train_1 train_2", "test": "test_1"}


@pytest.mark.parametrize(
    ("heading", "values"),
    [("subset", "train val test"), ("Set", "TRAIN VALIDATION TEST"), ("usage", "training valid testing")],
)
def test_a_column_is_the_splits(tmp_path, heading, values):
    cells = zip(values.split(), GIVEN.values(), strict=True)
    rows = [f"{stem}.jpg,cat,10,6,50,42,{value}" for value, stems in cells for stem in stems.split()]
    write(flat(tmp_path, "csv") / "boxes.csv", "\n".join([f"{HEADER},{heading}", *rows]))
    assert splits(load_quietly(tmp_path)) == GIVEN


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kind", ["folder", "list", "table"])
def test_trainval_can_be_trained_on(tmp_path, format, kind):
    if kind == "list":
        write(flat(tmp_path, format) / "train_val.txt", "a1\na2\nb1")
        write(tmp_path / "test.txt", "c1")
    else:
        for name, stems in {"trainval": ("a1", "a2", "b1"), "test": ("c1",)}.items():
            folder = name if kind == "folder" or format in FORMATS[:3] else "images"
            labelled(tmp_path, format, *(f"{folder}/{stem}.jpg" for stem in stems), table=name)
    dataset = load_quietly(tmp_path)
    assert ids(dataset.split("test")) == ["c1"]
    for name in ("train", "trainval"):
        train, val = training_splits(dataset, name, "auto", 0.1)
        assert ids([*train, *val]) == ["a1", "a2", "b1"]


@pytest.mark.parametrize("format", ["voc", "yolo", "coco", "csv"])
@pytest.mark.parametrize(
    "files",
    [
        {"splits.json": '{"train": ["a1", "a2"], "test": ["c1"]}'},
        {"meta.csv": "name,part\na1.jpg,train\na2.jpg,train\nc1.jpg,test"},
        {"train_test_split.txt": "1 1\n2 1\n3 0"},
        {"train.txt": "0\n1", "test.txt": "3"},
        {"train.txt": "a1\na2", "test.txt": "c1".encode("utf-16")},
        {"train_ids.npy": b"\x93NUMPY", "test_ids.npy": b"\x93NUMPY"},
        {"train.txt": "a1\na2", "test.txt": "img_c1"},
        {"test.json": '["c1.jpg"]'},
        {"splits.toml": 'train = ["a1", "a2"]\ntest = ["c1"]'},
        {"train": "a1\na2", "test": "c1"},
        {"test.split": "c1"},
        {"mytest.txt": "c1"},
        {"first.txt": "a1\na2", "second.txt": "c1"},
        {"train.txt": "a1\na2\nb1", "test.json": '["c1.jpg", "b1.jpg"]'},
        {"fold1/train.txt": "a1", "fold1/val.txt": "a2", "fold2/train.txt": "a2", "fold2/val.txt": "a1"},
        {"data.yaml": "train: nowhere/a\nval: nowhere/b"},
        {"data.yaml": "train: [images\nval: images"},
    ],
    ids=lambda files: "+".join(files),
)
def test_what_looks_like_splits_but_cannot_be_read_is_refused(tmp_path, format, files):
    flat(tmp_path, format)
    for name, content in files.items():
        write(tmp_path / name, content)
    message = refusal(tmp_path)
    assert any(name in message for name in files)


@pytest.mark.parametrize(
    "folders", [("mytrain", "mytest"), ("train", "unseen"), ("trainA", "testA"), ("trn", "tst"), ("训练集", "测试集")]
)
def test_a_folder_that_may_be_held_out_is_never_trained_on(tmp_path, folders):
    dataset, findings = examine(str(in_folders(tmp_path, "voc", *folders)))
    assert "look like splits" in "".join(findings.problems) or splits(dataset) == {"train": "a1 a2", "test": "b1"}


@pytest.mark.parametrize("format", ["coco", "csv", "cvat", "createml"])
def test_label_files_that_may_be_splits_are_never_pooled(tmp_path, format):
    labelled(tmp_path, format, "images/a.jpg", table="mytrain")
    labelled(tmp_path, format, "images/b.jpg", table="mytest")
    assert "mytest." in refusal(tmp_path)


@pytest.mark.parametrize(
    ("file", "text"), [("data.json", '{"train": "one", "val": "two"}'), ("data.cfg", "train = one\nvalid = two")]
)
def test_settings_of_another_kind_are_refused(tmp_path, file, text):
    write(in_folders(tmp_path, "yolo", "one", "two") / file, text)
    assert file in refusal(tmp_path)


def test_another_exports_single_list_is_no_split(tmp_path):
    flat(flat(tmp_path, "voc"), "yolo")
    write(tmp_path / "obj.data", "train = data/train.txt")
    write(tmp_path / "train.txt", "a1.jpg\na2.jpg\nb1.jpg\nc1.jpg")
    _, findings = examine(f"voc:{tmp_path}")
    assert (findings.problems, findings.unused[-2:]) == ([], ["obj.data", "train.txt"])


def test_lists_that_part_nothing_stop_nothing(tmp_path):
    flat(tmp_path, "voc")
    for file, text in {"all.txt": "a1\na2\nb1\nc1", "invalid.txt": "a2", "train.py": "a1", "test.zip": "\0c1"}.items():
        write(tmp_path / file, text)
    dataset, findings = examine(str(tmp_path))
    assert (len(dataset.split("all")), findings.problems, findings.unused) == (4, [], ["all.txt", "invalid.txt"])


def test_folders_that_may_be_splits_never_become_classes(tmp_path):
    for folder in ("mytrain/cat", "mytrain/dog", "mytest/cat"):
        image(tmp_path / folder / "a.jpg")
    assert "mytest, mytrain" in refusal(tmp_path)


def test_words_that_only_hold_a_splits_name_make_no_split(tmp_path):
    dataset, findings = examine(str(in_folders(tmp_path, "voc", "latest", "festival", "contest")))
    assert (findings.problems, len(dataset.split("trainval"))) == ([], 4)
    assert "hash" in findings.account()[0]


@pytest.mark.parametrize("format", FORMATS)
def test_a_class_called_train_stays_in_its_split(tmp_path, format):
    labelled(tmp_path, format, "train/train/a1.jpg", "train/bus/a2.jpg", "val/train/b1.jpg", "test/train/c1.jpg")
    assert splits(load_quietly(tmp_path)) == GIVEN


def test_an_image_in_two_splits_of_a_table_is_refused(tmp_path):
    rows = [f"{HEADER},split", "a1.jpg,cat,1,1,9,9,train", "a1.jpg,cat,2,2,9,9,val"]
    write(flat(tmp_path, "csv") / "boxes.csv", "\n".join(rows))
    assert "line 3: a1.jpg is in val" in refusal(tmp_path)


def test_lists_do_not_hide_an_image_that_is_labelled_twice(tmp_path):
    write_lists(flat(tmp_path, "coco"), three("{}.txt"))
    labelled(tmp_path, "coco", "images/a1.jpg", table="again")
    assert "a1.jpg is labelled twice" in refusal(tmp_path)


@pytest.mark.parametrize("written", ["{}/other/train/images", "../other/train/images"])
def test_a_path_that_exists_as_written_is_that_folder(tmp_path, written):
    labelled(tmp_path / "other", "yolo", "train/images/far.jpg")
    root = labelled(tmp_path / "own", "yolo", "train/images/near.jpg", "val/images/b1.jpg")
    write(root / "data.yaml", f"train: {written.format(tmp_path)}\nval: val/images\nnames: [cat]")
    for source in (root, root / "data.yaml"):
        assert objects(load(source), "train") == {"far": [CAT]}


@pytest.mark.parametrize("test", ["../test/images", "/content/test/images", "../unseen/images", "unseen/images"])
def test_an_absent_test_folder_is_no_split(tmp_path, test):
    root = in_folders(tmp_path / "own", "yolo", "images/train", "images/val")
    write(root / "data.yaml", f"train: images/train\nval: images/val\ntest: {test}\nnames: [cat]")
    dataset, findings = examine(str(root))
    assert (splits(dataset), dict(dataset.lists)) == ({"train": "a1 a2", "val": "b1"}, {})
    assert findings.notes == {"splits that are named but absent": ["test"]}


def test_one_splits_folder_stays_that_split(tmp_path):
    write(in_folders(tmp_path, "yolo", "train", "valid", "test") / "data.yaml", "names: [cat]")
    assert objects(load(tmp_path / "test"), "test") == {"c1": [CAT]}
    assert splits(load(f"{tmp_path}/train+{tmp_path}/valid+{tmp_path}/test")) == GIVEN


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("stems", ["ab", "aa"])
def test_photographs_in_a_folder_called_mask_are_read(tmp_path, format, stems):
    labelled(tmp_path, format, f"mask/{stems[0]}.jpg", f"no_mask/{stems[1]}.jpg")
    assert list(objects(load_quietly(tmp_path)).values()) == [[CAT], [CAT]]


def test_masks_of_other_images_are_not_photographs(tmp_path):
    image(labelled(tmp_path, "yolo", "train/images/a.jpg") / "train/masks/a.png")
    dataset, findings = examine(str(tmp_path))
    assert (splits(dataset), findings.unused) == ({"train": "a"}, ["train/masks/a.png"])


@pytest.mark.parametrize("format", ["voc", "yolo"])
def test_namesakes_are_told_apart_by_their_lists(tmp_path, format):
    labelled(tmp_path, format, "images/day/0.jpg", "images/night/0.jpg")
    write(tmp_path / "train.txt", "day/0")
    write(tmp_path / "val.txt", "night/0")
    assert splits(load_quietly(tmp_path)) == {"train": "day/0", "val": "night/0"}


@pytest.mark.parametrize("suffix", [".xml", ".txt", ".json"])
@pytest.mark.parametrize(
    ("picture", "label"), [("a.png.jpg", "a.png"), ("x.jpg", "x.jpg"), ("é 1.png", "%C3%A9%201"), ("5%25.jpg", "5%25")]
)
def test_labels_are_paired(tmp_path, suffix, picture, label):
    labelled(tmp_path, {".xml": "voc", ".txt": "yolo", ".json": "labelme"}[suffix], "was.jpg")
    (tmp_path / "was.jpg").rename(tmp_path / picture)
    (tmp_path / f"was{suffix}").rename(tmp_path / f"{label}{suffix}")
    assert objects(load_quietly(tmp_path)) == {picture.rpartition(".")[0]: [CAT]}


def test_identical_images_fall_on_one_side_of_a_hash(tmp_path):
    labelled(tmp_path, "yolo", *(f"{letter}{number}.jpg" for letter in "ab" for number in range(20)))
    for number in range(20):
        shutil.copy(tmp_path / f"a{number}.jpg", tmp_path / f"b{number}.jpg")
    dataset = load_quietly(tmp_path)
    for sides in (dataset.splits.values(), training_splits(dataset, "all", "holdout", 0.3)):
        train, val = ({example.id[1:] for example in side} for side in sides)
        assert (len(train | val), train & val) == (20, set())


def test_images_that_differ_only_in_the_middle_are_not_identical(tmp_path):
    labelled(tmp_path, "yolo", "train/a.bmp", "train/b.bmp", "train/c.bmp")
    for name, value in {"a": 1, "b": 2, "c": 2}.items():
        pixels = np.zeros((200, 80, 3), np.uint8)
        pixels[40] = value
        PIL.Image.fromarray(pixels).save(tmp_path / f"train/{name}.bmp")
    assert [[example.id for _, example in group] for group in duplicates(load(tmp_path).splits)] == [["b", "c"]]


@pytest.mark.parametrize("doubt", ["no label file", "identical images"])
def test_inspect_does_not_follow_a_warning_with_an_all_clear(tmp_path, capsys, doubt):
    root = in_folders(tmp_path / "set", "yolo", "train", "val")
    if doubt == "identical images":
        shutil.copy(root / "train/a1.jpg", root / "val/b1.jpg")
    else:
        for number in range(5):
            image(root / f"train/{number}.jpg")
    assert main(["inspect", f"--data={root}", "--config.data.train_split=val", "--config.data.image_size=64"]) == 0
    printed = capsys.readouterr().out
    assert doubt in printed
    assert "No problems found" not in printed


@pytest.mark.parametrize("format", ["voc", "yolo", "csv"])
def test_stray_encodings_stop_nothing(tmp_path, capsys, format):
    root = labelled(tmp_path / "set", format, "a.jpg", "b.jpg")
    write(root / "notes.csv", "café;été\n1;2".encode("latin-1"))
    write(root / "notes.txt", "café".encode("latin-1"))
    name = os.fsdecode(b"caf\xe9")
    image(root / f"{name}.jpg")
    if format == "voc":
        voc_xml(root / f"{name}.xml", voc_object("cat", (11, 7, 50, 42)))
    elif format == "yolo":
        write(root / f"{name}.txt", YOLO_CAT)
    assert len(fingerprint(load(root).split("all"))) == 16
    assert main(["inspect", f"--data={root}", "--json", "--config.data.image_size=64"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert sum(split["images"] for split in report["splits"].values()) == (2 if format == "csv" else 3)
    assert "notes.csv" in report["unused"]


def test_opening_says_what_was_read_and_what_was_not(tmp_path, caplog, monkeypatch):
    write_lists(flat(tmp_path, "voc"), three("{}.txt"))
    image(tmp_path / "extra/d.jpg")
    write(tmp_path / "old.json", "{}")
    monkeypatch.setattr(logging.getLogger("ssod_jax"), "propagate", True)
    with caplog.at_level(logging.INFO, "ssod_jax"):
        load(tmp_path)
    assert list(dict.fromkeys(caplog.messages))[:2] == [
        f"Read {tmp_path} as VOC XML, with splits from test.txt, train.txt, val.txt.",
        "Left unused: old.json, extra/d.jpg.",
    ]
