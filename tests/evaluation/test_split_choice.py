"""A run is never scored on its training images unawares, wherever they have gone since."""

import shutil

import PIL.Image
import pytest
from score_cases import write_voc

from ssod_jax import Run, preset
from ssod_jax.config.overrides import override
from ssod_jax.evaluation.split import run_split
from ssod_jax.runs.manifest import IMAGES_FILE
from ssod_jax.runs.run import configured_dataset, configured_splits
from ssod_jax.training.workdir import manifest_for


def started(folder, recorded=True, **data):
    """A run that has only its manifest, on 10 + 10 images. Without the record it is as the first release left it."""
    splits = {
        split: {f"{split}{i}": [("dog", [0, 0, 20 + i, 50])] for i in range(count)}
        for split, count in (("train", 10), ("val", 10), ("test", 4))
    }
    data = {"source": str(write_voc(folder / "voc", splits)), "train_split": "trainval", "holdout": 0.3} | data
    config = override(preset(), {f"data.{key}": value for key, value in data.items()})
    train, val = configured_splits(config, configured_dataset(config))
    (folder / "run").mkdir()
    manifest = manifest_for(folder / "run", config, ("dog",), train, val)
    manifest.write(folder / "run")
    if not recorded:
        (folder / "run" / IMAGES_FILE).unlink()
    return Run.open(folder / "run"), {example.id for example in val or ()}


def ids(split):
    return {example.id for example in split.examples}


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_moved_dataset_gives_the_held_out_images(tmp_path, move, recorded):
    run, held = started(tmp_path, recorded)
    assert ids(run_split(run)) == held
    moved = str(move(tmp_path / "voc", tmp_path / "moved"))
    for name, classes in (None, None), ("holdout", None), (None, ["pet=dog"]):
        split = run_split(run, moved, name, classes)
        assert (split.name, ids(split), split.warnings) == ("holdout", held, ())
    split = run_split(run, moved, "val")
    assert split.trained_on == len(ids(split) - held) > 0 and "trained on" in split.warnings[0]
    assert not run_split(run, moved, "test").warnings


def test_renamed_images_in_new_splits_are_still_known(tmp_path):
    run, held = started(tmp_path, train_split="train")
    for path in [*(tmp_path / "voc").glob("*/*.jpg"), *(tmp_path / "voc").glob("*/*.xml")]:
        path.rename(path.with_name(f"new_{path.name}"))
    for split, numbers in ("train", range(5)), ("val", range(5, 10)):
        names = [f"new_{old}{number}" for old in ("train", "val") for number in numbers]
        (tmp_path / f"voc/ImageSets/Main/{split}.txt").write_text("\n".join(names))
    (tmp_path / "voc/ImageSets/Main/test.txt").write_text("\n".join(f"new_test{number}" for number in range(4)))
    assert ids(run_split(run)) == {f"new_{name}" for name in held}
    assert run_split(run, name="val").trained_on == 5


def test_images_that_were_saved_again_are_known_by_their_labels(tmp_path):
    run, held = started(tmp_path)
    for path in (tmp_path / "voc").glob("*/*.jpg"):
        PIL.Image.open(path).save(path, quality=50)
    assert ids(run_split(run)) == held
    assert run_split(run, name="trainval").trained_on == 20 - len(held)


def test_a_run_without_validation_passes_over_the_val_that_it_used_up(tmp_path):
    run, _ = started(tmp_path, val_split="none")
    assert run_split(run, str(shutil.move(tmp_path / "voc", tmp_path / "moved"))).name == "test"


def test_another_dataset_gives_its_own_val(tmp_path):
    run, _ = started(tmp_path)
    other = write_voc(tmp_path / "other", {"val": {"val0": [("dog", [5, 5, 9, 9])]}})
    PIL.Image.new("RGB", (200, 100), "blue").save(other / "JPEGImages/val0.jpg")
    split = run_split(run, str(other))
    assert (split.name, split.warnings, split.validated) == ("val", (), False)


def test_a_run_without_the_record_says_when_its_data_has_changed(tmp_path):
    run, _ = started(tmp_path, recorded=False, train_split="train")
    lists = tmp_path / "voc/ImageSets/Main"
    for old, new in ("train", "swap"), ("val", "train"), ("swap", "val"):
        (lists / f"{old}.txt").rename(lists / f"{new}.txt")
    assert "Make sure that it did not train on the images in 'val'" in run_split(run).warnings[-1]
