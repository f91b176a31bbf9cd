"""Runs and an exported file that the first release wrote. Each `.json` holds what that release found in `scene.png`."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from unbroken import untimed

import ssod_jax
from ssod_jax.cli import main

STORED = Path(__file__).parent / "format1"


def unpacked(name, folder):
    shutil.unpack_archive(STORED / f"{name}.tar.xz", folder)
    return folder / name


def assert_finds(predictor, name, slack=1):
    expected = json.loads((STORED / f"{name}.json").read_text())
    found, count = predictor(STORED / "scene.png", threshold=0), len(expected["names"])
    assert count and found.names[:count] == expected["names"]
    np.testing.assert_allclose(found.scores[:count], expected["scores"], atol=1e-4 * slack)
    np.testing.assert_allclose(found.boxes[:count], expected["boxes"], atol=0.02 * slack)
    return expected


@pytest.mark.parametrize("name", ["aligned", "multibox", "a3net"])
def test_a_run_predicts_as_it_did(name, tmp_path):
    predictor = ssod_jax.load(unpacked(name, tmp_path))
    assert assert_finds(predictor, name)["threshold"] == predictor.spec.threshold


def test_an_exported_file_predicts_as_it_did():
    predictor = ssod_jax.load(STORED / "exported.onnx")
    assert assert_finds(predictor, "exported")["threshold"] == predictor.spec.threshold


def test_an_unfinished_run_predicts_as_it_did(tmp_path):
    assert_finds(ssod_jax.load(unpacked("unfinished", tmp_path), "last"), "unfinished")


def test_an_unfinished_run_ends_where_it_would_have(tmp_path, capsys, monkeypatch):
    """Given that release's way to shrink a training image, which is all that has changed for it."""

    def resize(image, width, height):
        far = min(width / image.shape[1], height / image.shape[0]) < 1 / 3
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if far else cv2.INTER_LINEAR)

    monkeypatch.setattr("ssod_jax.data.augment.resize", resize)
    folder = unpacked("unfinished", tmp_path)
    assert main(["train", "--config=ssod_small", "--data=scenes:8", f"--workdir={folder}"]) == 1
    assert f"ssod train --workdir={folder}" in capsys.readouterr().err
    assert main(["train", f"--workdir={folder}"]) == 0
    expected = [json.loads(line) for line in (STORED / "unfinished_at_its_end.jsonl").read_text().splitlines()]
    for row, wanted in zip(ssod_jax.Run.open(folder).metrics()[-2:], untimed(expected), strict=True):
        assert {key: row[key] for key in wanted} == pytest.approx(wanted, rel=1e-3)
    assert_finds(ssod_jax.load(folder, "last"), "unfinished_at_its_end")
