import io
import json
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import PIL.Image
import pytest
from halves import red_left, write_model, write_video

import ssod_jax
from ssod_jax.cli import main
from ssod_jax.inference.onnx import FORMAT_KEY
from ssod_jax.io.video import Frame, Video, VideoWriter


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model.onnx")
    save(tmp_path / "a.png")


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(red_left() if image is None else image).save(path, **options)
    return path


def predict(capsys, *arguments, status=0):
    assert main(["predict", "model.onnx", *map(str, arguments), "--json"]) == status
    printed = capsys.readouterr()
    return json.loads(printed.out), printed.err


def test_rows_name_the_image_and_its_upright_box(tmp_path, capsys):
    exif = PIL.Image.Exif()
    exif[0x0112] = 3
    rows, _ = predict(capsys, "a.png", save(tmp_path / "turned.jpg", exif=exif).name)
    size = {"image_width": 64, "image_height": 48}
    assert rows[0] == {"image": "a.png", "label": "red", "class_id": 0, "score": 1.0, "box": [0, 0, 32, 48], **size}
    assert (rows[1]["image"], rows[1]["box"]) == ("turned.jpg", [32, 0, 64, 48])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_outputs_never_meet_each_other(tmp_path, capsys):
    names = [save(tmp_path / name) for name in ("one/x.png", "one/x.jpg", "one/deep/x.png", "two/X.png", "two/x-2.png")]
    for _ in range(2):
        predict(capsys, "one", "two", "one/x.png", "--out=out")
        assert len(list((tmp_path / "out").rglob("*.jpg"))) == len(names)


@pytest.mark.parametrize(
    "arguments",
    [
        ". --out=.",
        "photos --out=photos/found",
        "photos --out=link",
        "link --out=photos/../photos/",
        "photos/b.png --out=photos",
        "photos --out=.",  # photos/photos/c.png would be drawn into photos.
        "photos --out=photos/new --labels=yolo",
    ],
)
def test_nothing_is_written_among_the_inputs(tmp_path, capsys, arguments):
    save(tmp_path / "photos/b.png"), save(tmp_path / "photos/photos/c.png")
    (tmp_path / "link").symlink_to("photos")
    before = contents(tmp_path)
    assert main(["predict", "model.onnx", *arguments.split()]) == 1
    assert "among the inputs" in capsys.readouterr().err and contents(tmp_path) == before


def test_a_damaged_image_is_named_and_the_rest_go_on(tmp_path, capsys):
    (tmp_path / "0.png").write_bytes((tmp_path / "a.png").read_bytes()[:60])
    rows, errors = predict(capsys, ".", status=1)
    assert [row["image"] for row in rows] == ["a.png"]
    assert "0.png" in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict model.onnx missing.jpg", "missing.jpg"),
        ("predict model.onnx empty", "No images or videos"),
        ("predict model.onnx a.png --threshold=30", "from 0 to 1"),
        ("predict model.onnx a.png --out=a.png", "must be a folder"),
        ("predict model.onnx a.png --out=out --masks", "segmentation branch"),
        ("predict a.png a.png", "nor a whole ONNX file"),
        ("predict foreign.onnx a.png", "not written by"),
        ("predict future.onnx a.png", "format 99"),
        ("predict model.onnx text.mp4", "cannot be read as a video"),
        ("benchmark model.onnx a.png --seconds=0", "above 0"),
        ("export missing --out=a.png", ".onnx"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, capfd, arguments, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.mp4").write_text("not a video")
    write_model(tmp_path / "foreign.onnx", {})
    write_model(tmp_path / "future.onnx", {FORMAT_KEY: "99"})
    assert main(arguments.split()) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(("rotation", "size", "red_corner"), [(0, (64, 48), (-3, 3)), (-90, (48, 64), (20, -4))])
def test_a_video_keeps_its_frames_rate_and_rotation(tmp_path, capsys, rotation, size, red_corner):
    rows, _ = predict(capsys, write_video(tmp_path / "clip.mp4", rotation=rotation), "--out=out", "--threshold=0.4")
    assert sorted({row["frame"] for row in rows}) == list(range(30))
    with av.open("out/clip.boxes.mp4") as container:
        frames = list(container.decode(video=0))
        assert container.streams.video[0].average_rate == Fraction(30000, 1001)
    assert (len(frames), (frames[0].width, frames[0].height), frames[0].rotation) == (30, size, 0)
    assert frames[0].to_ndarray(format="rgb24")[red_corner][0] > 180


def test_a_varying_rate_and_odd_sides_survive(tmp_path):
    with Video(write_video(tmp_path / "in.mp4", 5, Fraction(10), ticks=[0, 1, 5, 6, 20])) as video:
        frames = list(video)
    with VideoWriter(tmp_path / "out.mp4", video.rate) as writer:
        for image, time in frames:
            writer.write(Frame(image[:47, :63], time))
    with Video(tmp_path / "out.mp4") as video:
        assert [(10 * time, image.shape) for image, time in video] == [(t, (47, 63, 3)) for t in (0, 1, 5, 6, 20)]


@pytest.mark.parametrize(("name", "filler"), [("cut.mp4", b""), ("cut.mkv", b""), ("zeroed.mp4", b"\0")])
def test_a_damaged_video_gives_its_first_frames_and_an_error(tmp_path, capsys, name, filler):
    whole = write_video(tmp_path / name, 60).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 2] + filler * (len(whole) // 2))
    rows, errors = predict(capsys, name, "--out=out", status=1)
    assert 20 < len(rows) < 35 and [row["frame"] for row in rows] == list(range(len(rows)))
    assert f"{name} is damaged after {len(rows)} frames" in errors
    with Video(next((tmp_path / "out").iterdir())) as saved:
        assert len(list(saved)) == len(rows)


def test_benchmark_accounts_for_every_stage(tmp_path, capsys):
    assert main(["benchmark", "model.onnx", str(write_video(tmp_path / "clip.mp4")), "--seconds=0.1", "--json"]) == 0
    speed = json.loads(capsys.readouterr().out)
    assert speed["fps"] > 0 and speed["frame_size"] == [64, 48]
    assert list(speed["stage_ms"]) == ["read", "resize", "network", "merge"]
    assert sum(speed["stage_ms"].values()) == pytest.approx(1000 / speed["serial_fps"])
    assert speed["latency_ms"]["p50"] <= speed["latency_ms"]["p99"]


def test_exported_files_need_only_the_documented_packages(tmp_path):
    script = """
import os, sys
sys.modules.update(dict.fromkeys("jax jaxlib flax grain optax orbax onnx rich scipy ml_collections matplotlib".split()))
os.environ.pop("ORT_DISABLE_TELEMETRY")
import ssod_jax
from ssod_jax.cli import main
assert main("predict model.onnx a.png clip.mp4 --out=out".split()) == 0
assert main("benchmark model.onnx a.png --seconds=0.01 --threads=1".split()) == 0
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    write_video(tmp_path / "clip.mp4", 3)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "a.png: 1 red" in done.stdout and "cores: 1" in done.stdout


def test_a_missing_package_is_named(tmp_path, monkeypatch, capsys):
    write_video(tmp_path / "clip.mp4", count=2)
    monkeypatch.delitem(sys.modules, "ssod_jax.io.video")
    monkeypatch.setitem(sys.modules, "av", None)
    assert main(["predict", "model.onnx", "clip.mp4"]) == 1
    assert "needs av, which is not installed" in capsys.readouterr().err


def test_a_run_draws_masks(trained_run, tmp_path):
    image = trained_run.training_splits()[0][0].image.read()
    assert (
        main(["predict", str(trained_run.path), str(save(tmp_path / "scene.png", image)), "--out=out", "--masks"]) == 0
    )
    with PIL.Image.open("out/scene.mask.png") as mask:
        assert mask.mode == "P" and np.asarray(mask).shape == image.shape[:2]
        np.testing.assert_array_equal(mask, trained_run.predictor()(image, maps=True).maps["mask"])


def test_an_exported_file_has_no_other_checkpoint(capsys):
    assert main(["predict", "model.onnx", "a.png", "--checkpoint=last"]) == 1
    assert "when exporting" in capsys.readouterr().err


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert main(["predict", "model.onnx", save(tmp_path / "café.png").name]) == 0
    assert terminal.buffer.getvalue() == b"caf\\xe9.png: 1 red\n"


def test_an_open_file_is_a_picture(tmp_path):
    detector = ssod_jax.load("model.onnx")
    with (tmp_path / "a.png").open("rb") as file:
        assert detector(file).boxes.tolist() == detector("a.png").boxes.tolist() == [[0, 0, 32, 48]]
