"""Every `ssod` command and Python example in the README and docs, in order, with tiny presets and stand-in data."""

import contextlib
import json
import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from halves import write_video
from label_files import coco_json, idx, image, voc_folder, write
from tiny import tiny_config, tiny_flags
from tiny_a3net import tiny_a3net_config

import ssod_jax
from ssod_jax.cli import main
from ssod_jax.config import ready
from ssod_jax.config.overrides import override
from ssod_jax.config.presets import PRESETS
from ssod_jax.runs.packing import pack

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(?:\s*(?:\w+=\S+|srun|--\S+))*\s*ssod (.*?)&?$", re.MULTILINE)
FILE_NAME = re.compile(r"# (\w+\.py)")
SCALED_DOWN = {r"steps=\d+": "steps=2", r"\$SLURM_ARRAY_TASK_ID": "0", "/shared/": "shared/"}
SHORT = {"train.steps": 2, "train.evaluations": 1}
VOC_FOLDERS = ("BCCD_Dataset/BCCD", "BCCD", "VOC2007", "VOCdevkit/VOC2007", "VOC2012", "my_dataset")


def blocks(page):
    return [(kind, text) for kind, text in BLOCK.findall(page.read_text()) if kind == "python" or commands(text)]


def commands(block):
    for pattern, replacement in SCALED_DOWN.items():
        block = re.sub(pattern, replacement, block)
    return [shlex.split(line, comments=True) for line in COMMAND.findall(block.replace("\\\n", " "))]


@pytest.fixture(scope="module", autouse=True)
def tiny_presets():
    """One for each family, so that little is compiled."""
    with pytest.MonkeyPatch.context() as patch:
        tiny = {"ssod": tiny_config(SHORT), "a3net": tiny_a3net_config(SHORT)}
        for name, make in PRESETS.items():
            patch.setitem(PRESETS, name, partial(override, tiny[make().detector], {"data.source": ""}))
        yield


def write_datasets(root):
    stems = [f"BloodImage_{number:05}" for number in range(24)]
    voc_folder(root / "voc", {"train": stems[:16], "val": stems[16:20], "test": stems[20:]})
    for name in VOC_FOLDERS:
        shutil.copytree(root / "voc", root / name)
    for number in (*range(8), 600):
        image(root / f"FullIJCNN2013/{number:05}.ppm")
    rows = [f"{number:05}.ppm;{sign};5;{sign + 35};44;{sign}" for number in (*range(8), 600) for sign in range(43)]
    write(root / "FullIJCNN2013/gt.txt", "\n".join(rows))
    for split in ("train", "t10k"):
        idx(root / f"MNIST/{split}-images-idx3-ubyte", np.random.default_rng(len(split)).integers(256, size=(20, 8, 8)))
        idx(root / f"MNIST/{split}-labels-idx1-ubyte", np.arange(20) % 2)
    image(root / "val2017/1.jpg")
    coco_json(root / "annotations/instances_val2017.json", {1: "1.jpg"}, [(1, 3, [10, 20, 30, 30])], {3: "car"})
    write(
        root / "results.json", json.dumps([{"image_id": 1, "category_id": 3, "score": 0.9, "bbox": [10, 20, 30, 30]}])
    )


@pytest.fixture(scope="module")
def desk(tmp_path_factory, tiny_presets):
    """The files that the manual takes a reader to have."""
    root = tmp_path_factory.mktemp("desk")
    write_datasets(root)
    for name in ("smear.jpg", "photo.jpg", "street.jpg", "photos/a.jpg"):
        image(root / name)
    write_video(root / "clip.mp4")
    for name in ("configs", "experiments"):
        shutil.copytree(ROOT / name, root / name)
    with contextlib.chdir(root):
        assert main(["train", "--data=VOC2007", "--workdir=runs/voc"]) == 0
        assert main(["export", "runs/voc", "--out=model.onnx"]) == 0
        pack(ssod_jax.Run.open("runs/voc"), root / "ready/ssod_small_voc.safetensors")
    return root


def run_command(words):
    if "--config=configs/voc2012.py" in words:
        words = [*words, "--data=VOC2012"]  # In place of the download.
    if words[0] == "sweep" and not any(word.startswith(("--trial=", "--dry-run")) for word in words):
        words = [*words, "--trial=2"]  # In the ablation that is the whole network, which is compiled already.
    if "--config=configs/ssod_small_voc.py" in words:  # It sets a length and a size of its own.
        words = [*words, *tiny_flags(SHORT | {"data.source": "VOC2007", "data.holdout": 0.2})]
    if words[0] == "benchmark":
        words = [*words, "--seconds=0.1"]
    assert main(words) == 0, f"ssod {shlex.join(words)}"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.stem)
def test_the_page_runs(page, desk, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    monkeypatch.setattr(ready, "FOLDER", desk / "ready")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    if "--workdir=runs/voc " in page.read_text():
        shutil.rmtree("runs/voc")
    for _, text in blocks(page):
        if named := FILE_NAME.match(text):
            Path(named[1]).write_text(text)
    for kind, text in blocks(page):
        if kind == "python":
            exec(text, {"config": ssod_jax.preset()})
        for words in commands(text):
            run_command(words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_named_files_exist(page):
    text = page.read_text()
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)(.+?)\)", text)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", linked.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
    for name in re.findall(r"\b(?:benchmarks|configs|experiments|tests)/[\w/]+\.(?:py|txt)", text):
        assert (ROOT / name).exists(), name


def test_nothing_installs_this_package_by_its_name():
    """The name is not ours on PyPI."""
    by_name = re.compile(r"""pip install [^\n`#]*?(?<![/\w])ssod[-_]jax(?:\[[\w,-]+\])?(?:['"`]|$)""", re.MULTILINE)
    assert by_name.search("pip install -U 'ssod-jax[tfds]'")
    assert not [path for path in (*PAGES, *ROOT.glob("ssod_jax/**/*.py")) if by_name.search(path.read_text())]
