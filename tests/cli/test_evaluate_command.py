"""A stand-in network checks the bookkeeping exactly. The last tests use a trained run."""

import json
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
from score_cases import write_voc

import ssod_jax
from ssod_jax.cli import main
from ssod_jax.config.overrides import override
from ssod_jax.data.sources import open_dataset
from ssod_jax.evaluation import request
from ssod_jax.evaluation.models import evaluate
from ssod_jax.evaluation.split import dataset_split, run_split
from ssod_jax.inference import onnx
from ssod_jax.inference.inputs import Stretch
from ssod_jax.inference.merging import Nms
from ssod_jax.inference.predictor import Predictor
from ssod_jax.inference.spec import ModelSpec

LEFT, RIGHT = [0, 0, 100, 100], [100, 0, 200, 100]


def stand_in(classes=("dog", "../pet", "bird"), batch_size=2, **rules):
    """Sees its first class in the left half of any image, its second in the right, and its third in both."""

    def forward(images, maps=False):
        outputs = {"boxes": [[0, 0, 4, 8], [4, 0, 8, 8]], "scores": [[0.9, 0, 0.8], [0, 0.2, 0.8]]}
        if maps:
            outputs["mask"] = np.eye(4)[[[1] * 4 + [3] * 4] * 8]
        return {key: np.array([value] * len(images), np.float32) for key, value in outputs.items()}

    spec = ModelSpec(classes=classes, input=Stretch(8), merge=Nms(0.5), metric="voc12_map", **rules)
    return Predictor(forward, spec, batch_size)


@pytest.fixture(scope="module")
def voc(tmp_path_factory):
    val = {name: [("dog", LEFT), ("../pet", RIGHT)] for name in "abcd"} | {"e": [("cow", RIGHT)]}
    root = write_voc(tmp_path_factory.mktemp("voc"), {"train": {"t": [("cow", LEFT)]}, "val": val, "test": {"u": None}})
    return root


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    def run(*flags, model=tmp_path / "model.onnx", **rules):
        monkeypatch.setattr(request, "stored_metadata", lambda _: {})
        monkeypatch.setattr(onnx, "open_exported", lambda *_: stand_in(**rules))
        model.touch()
        code = main(["evaluate", str(model), "--json", *map(str, flags)])
        out, err = capsys.readouterr()
        return (None if code else json.loads(out)), err

    return run


def test_classes_are_matched_by_name_and_the_threshold_leaves_ap_alone(voc, command):
    scores, err = command("--data", voc, max_detections=300)
    assert scores["by_class"]["voc12_map"] == {"dog": 1, "../pet": 1}
    assert "'cow'" in err
    assert (scores["recall"], scores["false_share"], scores["max_detections"]) == (0.5, 0.2, 300)
    assert scores["coco_ar300"] == 1
    lower, _ = command("--data", voc, threshold=0.1)
    assert (lower["recall"], lower["coco_ap"]) == (1, scores["coco_ap"])


@pytest.mark.parametrize("batch_size", [1, 2, 4])
def test_each_of_five_images_is_scored_once_at_any_batch_size(voc, batch_size):
    evaluation = evaluate(stand_in(batch_size=batch_size), dataset_split(open_dataset(str(voc))))
    assert np.bincount(evaluation.found.images).tolist() == [2] * 5


def test_an_exported_files_merges_apply_to_the_dataset(voc, command):
    rules = {"classes": ("dog", "other", "bird"), "selection": ("dog", "other=../pet+cow", "bird")}
    assert command("--data", voc, **rules)[0]["objects"] == {"dog": 4, "other": 5}


def test_saved_files_score_the_same_and_stay_in_their_folder(voc, command, tmp_path, capsys):
    before = sorted(voc.rglob("*"))
    scores, _ = command("--data", voc, "--coco", "--voc", "--out", tmp_path / "out")
    assert json.loads((tmp_path / "out/scores.json").read_text()) == scores
    for name in ("detections.json", "coco_results.json"):
        main(["score", str(tmp_path / "out" / name), f"--data={voc}", "--json"])
        again = json.loads(capsys.readouterr().out)["by_class"]
        assert len(again) == 4 and again == {key: scores["by_class"][key] | {"cow": 0} for key in again}
    lines = (tmp_path / "out/voc/comp4_det_val_..%2Fpet.txt").read_text().splitlines()
    assert lines[0].split()[0] == "a"
    assert [float(number) for number in lines[0].split()[1:]] == pytest.approx([0.2, 101, 1, 200, 100])
    assert sorted(voc.rglob("*")) == before


def test_saved_rows_are_those_that_predict_prints(voc, command, tmp_path):
    command("--data", voc, "--out", tmp_path / "out")
    saved = json.loads((tmp_path / "out/detections.json").read_text())[0]
    printed = json.loads(json.dumps(stand_in()(saved["image"]).rows()[0]))
    assert saved == printed | {"score": pytest.approx(printed["score"])}


def test_a_file_exported_for_some_classes_is_scored_on_those(voc, command):
    assert command("--data", voc, only=("dog",))[0]["objects"] == {"dog": 4}


def test_precision_and_recall_of_each_class_follow_the_threshold(voc, command):
    scores = command("--data", voc)[0]["by_class"]
    assert (scores["precision"], scores["recall"]) == ({"dog": 0.8}, {"dog": 1, "../pet": 0})
    scores = command("--data", voc, "--threshold=0.1")[0]["by_class"]
    assert (scores["precision"], scores["recall"]) == ({"dog": 0.8, "../pet": 0.8}, {"dog": 1, "../pet": 1})


def test_evaluations_that_differ_are_all_kept_and_python_gives_the_same(command, tmp_path):
    day, night = (
        write_voc(tmp_path / name / "data", {"val": {"a": [("dog", box), ("bird", LEFT)]}})
        for name, box in (("day", LEFT), ("night", RIGHT))
    )
    requests = [[day], [night], [day, "--classes=dog"], [day, "--classes=bird,dog"], [day, "--threshold=0.95"]]
    printed = [command("--data", *flags)[0] for flags in requests]
    assert ssod_jax.evaluate(tmp_path / "model.onnx", day, classes=["dog"], out=tmp_path / "out") == printed[2]
    command("--data", day)
    saved = [json.loads(path.read_text()) for path in tmp_path.glob("model.evaluations/*/scores.json")]
    assert len(saved) == len(requests) and all(scores in saved for scores in printed)


def test_no_stale_file_lies_beside_a_new_one(voc, command, tmp_path):
    def saved(*flags):
        command("--data", voc, "--out", tmp_path / "out", *flags)
        return {path.name for path in (tmp_path / "out").iterdir()}

    assert saved("--coco", "--voc") == saved() == {"detections.json", "scores.json", "coco_results.json", "voc"}
    assert saved("--classes", "dog") == {"detections.json", "scores.json"}
    assert saved("--split=test", "--coco") == {"detections.json", "coco_results.json"}


def test_a_split_without_labels_gives_server_files_and_no_scores(voc, command, tmp_path):
    assert "no labels" in command("--data", voc, "--split=test")[1]
    assert command("--data", voc, "--split=test", "--voc")[0] == {"split": "test", "images": 1}
    assert next(tmp_path.glob("model.evaluations/*/voc/comp4_det_test_dog.txt")).read_text().startswith("u 0.8999")


def test_nothing_is_saved_in_the_datasets_folder(voc, command):
    scores, err = command("--data", voc, "--out", voc / "results")
    assert scores is None and "never written to" in err
    scores, err = command("--data", voc, model=voc / "model.onnx")
    assert scores and "not be saved" in err
    assert not list(voc.glob("*results*")) + list(voc.glob("*evaluations"))


def test_a_model_needs_a_dataset_that_shares_a_class(voc, command):
    assert "--data" in command()[1]
    assert "share no name" in command("--data", voc, classes=("x", "y", "z"))[1]


def test_a_truncated_image_is_named_rather_than_left_out(tmp_path, command):
    root = write_voc(tmp_path / "voc", {"val": {"a": [("dog", LEFT)], "cut": [("dog", LEFT)]}})
    (path := root / "JPEGImages/cut.jpg").write_bytes(path.read_bytes()[:-150])
    scores, err = command("--data", root)
    assert scores is None and "cut.jpg" in err


def test_miou_counts_only_images_with_true_masks(tmp_path, command):
    root = write_voc(tmp_path / "voc", {"val": {"a": [("dog", LEFT)], "b": [("dog", RIGHT)]}})
    mask = np.zeros((100, 200), np.uint8)
    mask[:50, :100] = 12  # VOC's value for a dog.
    (root / "SegmentationClass").mkdir()
    PIL.Image.fromarray(mask).save(root / "SegmentationClass/a.png")
    scores, _ = command("--data", root)
    assert scores["masks"] == 1
    assert scores["by_class"]["miou"] == {"(background)": pytest.approx(2 / 3), "dog": 0.5}
    assert scores["miou"] == pytest.approx(7 / 12)
    assert "miou" not in command("--data", root, "--no-masks")[0]


def test_a_run_scores_as_training_recorded(trained_run, tmp_path, capsys):
    assert main(["evaluate", str(trained_run.path), "--json", f"--out={tmp_path}"]) == 0
    scores = json.loads(capsys.readouterr().out)
    for key in ("voc07_map", "voc12_map", "coco_ap"):
        assert scores[key] == pytest.approx(trained_run.summary["scores"][key], abs=1e-3)
    assert scores["threshold"] == trained_run.spec.threshold
    assert scores["voc12_map"] > 0 and 0 < scores["miou"] < 1
    sheet = evaluate(trained_run.predictor(), run_split(trained_run, name="val")).sheet  # As the first manual has it.
    assert (sheet.figures["voc07_map"], sheet.by_class["voc07_map"]) == (
        scores["voc07_map"],
        scores["by_class"]["voc07_map"],
    )


def test_a_run_records_its_images(trained_run):
    assert run_split(trained_run, name="train").trained_on == 64
    assert run_split(trained_run, "scenes:80", "train").trained_on == 64
    assert run_split(trained_run).validated
    with pytest.raises(ssod_jax.UserError, match="held out no images"):
        run_split(trained_run, name="holdout")


def test_a_moved_dataset_is_explained(trained_run, tmp_path):
    run = replace(trained_run, config=override(trained_run.config, {"data.source": str(tmp_path / "gone")}))
    with pytest.raises(ssod_jax.UserError, match=r"no dataset at .* pass --data"):
        run_split(run)


def test_a_runs_merges_apply_to_another_dataset(trained_run, voc):
    config = override(trained_run.config, {"data.classes": ("pet=dog+cat", "horse")})
    assert run_split(replace(trained_run, config=config), str(voc)).dataset.classes == ("pet",)
