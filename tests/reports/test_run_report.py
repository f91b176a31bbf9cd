import html
import json
import os
import re
import shutil
import subprocess

import msgspec
import numpy as np
import pytest
from score_cases import found_of, square, truth_of

from ssod_jax.cli import main
from ssod_jax.data.dataset import Dataset
from ssod_jax.evaluation.scores import DetectionMetrics, RecognitionMetrics
from ssod_jax.evaluation.split import dataset_split
from ssod_jax.evaluation.summary import Summary
from ssod_jax.reports.detection import detection_sections
from ssod_jax.reports.recognition import recognition_sections
from ssod_jax.runs.manifest import IMAGES_FILE, SeenImages
from ssod_jax.types import Example

PROBE = """<script>addEventListener("load", () => document.title = JSON.stringify({
    widths: [...document.images].map(image => image.naturalWidth),
    overflow: document.documentElement.scrollWidth - innerWidth,
    headings: [...document.querySelectorAll("h2")].map(heading => heading.innerText),
}))</script>"""


def copied(run, folder, **config):
    shutil.copytree(run.path, folder)
    manifest = json.loads((folder / "run.json").read_text())
    manifest["config"] |= {f"data.{key}": value for key, value in config.items()}
    (folder / "run.json").write_text(json.dumps(manifest))
    return folder


@pytest.fixture(scope="module")
def report(trained_run, tmp_path_factory):
    folder = copied(trained_run, tmp_path_factory.mktemp("report") / "<b>run")
    assert main(["report", str(folder)]) == 0
    return (folder / "report.html").read_text()


def test_the_report_stands_alone_and_holds_the_scores(report, trained_run):
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)', report))
    assert "<b>" not in report and "&lt;b&gt;run" in report
    shown = float(re.search(r"VOC12 mAP</span><strong>([\d.]+)%", report)[1])
    assert shown == pytest.approx(100 * trained_run.summary["scores"]["voc12_map"], abs=0.15)
    assert all(text in report for text in ("poor box", "overlapping", "true mask", "predicted mask", 'alt="attention'))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_chromium_shows_every_picture_within_a_narrow_window(report, tmp_path):
    page = tmp_path / "report.html"
    page.write_text(report.replace("default-src 'none';", "default-src 'none'; script-src 'unsafe-inline';") + PROBE)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --window-size=600,900 --dump-dom"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))
    assert len(seen["widths"]) == report.count("<img") > 10
    assert all(seen["widths"]) and seen["overflow"] <= 0
    assert seen["headings"][:3] == ["Scores", "Training", "What to fix"]


@pytest.mark.parametrize(
    ("config", "reason"), [({"source": "/gone/voc"}, "/gone/voc"), ({"val_split": "none"}, "no validation split")]
)
def test_what_cannot_be_measured_is_said(trained_run, tmp_path, config, reason):
    folder = copied(trained_run, tmp_path / "run", **config)
    assert main(["report", str(folder)]) == 0
    page = (folder / "report.html").read_text()
    assert reason in re.search("Not measured: (.*)", page)[1]
    assert "learning rate by step" in page
    assert main(["report", str(folder), "--split=nonsense"]) == 1


def test_a_class_too_small_to_see_is_named_with_the_setting_that_helps(report, trained_run, tmp_path, monkeypatch):
    sizes = report[report.index("<h2>Object sizes") : report.index("<h2>Classes")]
    assert all(f"<td>{name}</td>" in sizes for name in trained_run.classes)
    monkeypatch.setattr(type(trained_run.detector), "matchable", lambda _, example: example.labels != 1)
    assert main(["report", str(trained_run.path), f"--out={tmp_path / 'report.html'}"]) == 0
    (note,) = re.findall('class="note">(.*?)<', html.unescape((tmp_path / "report.html").read_text()))
    assert f"only 0% of the class {trained_run.classes[1]!r}" in note and "data.image_size" in note


def test_a_comparison_shows_what_differs_and_who_trained_on_the_images(trained_run, tmp_path):
    first, second = copied(trained_run, tmp_path / "a" / "<i>"), copied(trained_run, tmp_path / "b", holdout=0.25)
    train, val = trained_run.training_splits()
    (second / IMAGES_FILE).write_bytes(msgspec.json.encode(SeenImages.of([*train, *val[:3]], None)))
    assert main(["report", str(first), str(second), f"--out={tmp_path / 'both.html'}"]) == 0
    page = (tmp_path / "both.html").read_text()
    differing = page[page.index("Settings that differ") : page.index("Settings that they share")]
    assert re.findall("<t[dh]>(.*?)<", differing) == ["Key", "a/&lt;i&gt;", "b", "data.holdout", "0.1", "0.25"]
    assert "b: The model trained on 3 of the 12 images" in page and "<i>" not in page
    shown = re.search(r"VOC12 mAP</td><td[^>]*>([\d.]+)</td><td[^>]*>\1<", page)[1]
    assert float(shown) == pytest.approx(100 * trained_run.summary["scores"]["voc12_map"], abs=0.15)
    assert all(f"<td>{name}</td>" in page for name in trained_run.classes) and "overlaid" in page


def test_a_comparison_without_the_dataset_shows_what_training_recorded(trained_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["report", *(str(copied(trained_run, tmp_path / name, source="/gone")) for name in "ab")]) == 0
    page = (tmp_path / "comparison.html").read_text()
    assert "Not measured" in page and "VOC12 mAP" in page


def test_the_wrong_classes_and_the_confusion_matrix_add_up():
    truth = truth_of((0, 0, square(0)), (0, 0, square(1)))
    found = found_of((0, 0, square(0), 0.9), (0, 1, square(0), 0.8), (0, 1, square(1), 0.8), (0, 1, square(1), 0.7))
    scored, zero = DetectionMetrics(truth, found, ("cat", "dog"), 1, threshold=0.5), np.zeros(1, int)
    example = Example("a", Grey(), 1360, 800, np.array([square(0)]), zero, zero > 0, zero > 0)
    split = dataset_split(Dataset(scored.classes, {"val": [example]}))
    page = "".join(detection_sections(scored, split, Summary.of_metrics(scored, "val")))
    assert "hold 1 of the 3 “wrong class” mistakes. The other 2 lie on" in page


class Grey:
    name = "<i>.png"

    def read(self):
        return np.full((800, 1360, 3), 128, np.uint8)


@pytest.mark.parametrize(
    ("kind", "sections", "captions"),
    [
        (
            DetectionMetrics,
            detection_sections,
            ["&lt;i&gt;.png: 1 wrong class", "$\\x$ 猫 0.900, wrong class, in &lt;i&gt;.png"],
        ),
        (RecognitionMetrics, recognition_sections, ["&lt;b&gt;, taken for $\\x$ 猫 (0.90)"]),
    ],
)
def test_the_worst_image_is_named_and_names_stay_text(kind, sections, captions):
    classes, zero = ("<b>", "$\\x$ 猫"), np.zeros(1, int)
    examples = [Example(name, Grey(), 1360, 800, np.array([square(0)]), zero, zero > 0, zero > 0) for name in "ab"]
    truth = truth_of((0, 0, square(0)), (1, 1, square(0)))
    sheet = kind(truth, found_of((0, 1, square(0), 0.9), (1, 1, square(0), 0.8)), classes, 2, threshold=0.5)
    split = dataset_split(Dataset(classes, {"val": examples}))
    page = "".join(sections(sheet, split, Summary.of_metrics(sheet, "val")))
    assert re.findall("<figcaption>(.*?)<", page) == captions
    assert "<b>" not in page and "<i>" not in page
