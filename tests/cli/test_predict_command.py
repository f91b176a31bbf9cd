import io
import json
import os
import signal
import subprocess
import sys
import threading
from fractions import Fraction
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import av
import cv2
import numpy as np
import PIL.Image
import pytest
from halves import red_left, save, write_model, write_video
from label_files import load, voc_folder

import ssod_jax
from ssod_jax.cli import main
from ssod_jax.inference.detections import Detections
from ssod_jax.inference.onnx import FORMAT_KEY
from ssod_jax.io.video import Frame, Video, VideoWriter


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model.onnx")
    save(tmp_path / "a.png")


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


def test_a_folder_goes_on_past_bad_files_and_names_every_one(tmp_path, capsys):
    data = write_video(tmp_path / "in/1.avi", 2).read_bytes()
    (tmp_path / "in/1.avi").write_bytes(data.replace(b"H264", b"ZZZZ"))
    write_video(tmp_path / "in/2.mp4", 2), save(tmp_path / "in/3.avif")
    for name in ("0.heic", "raw.cr2", "notes", ".hidden/a.png"):
        save(tmp_path / "in" / name, format="PNG").write_bytes(b"\0\0\0\x10ftypheic\0\0\0\0")
    rows, errors = predict(capsys, "in", "--out=out", status=1)
    assert [(row["image"], row.get("time")) for row in rows] == [
        ("in/2.mp4", 0),
        ("in/2.mp4", 0.033367),
        ("in/3.avif", None),
    ]
    assert all(name in errors for name in ("1.avi is in a codec", "0.heic", "raw.cr2", "notes", ".hidden"))
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["2.boxes.mp4", "3.boxes.jpg"]


@pytest.mark.parametrize("arguments", ["big.png --out=out", "clip.mp4 --out=out", "big.png --out=new --labels=coco"])
def test_a_full_disk_leaves_earlier_results_whole(tmp_path, capsys, arguments):
    resource = pytest.importorskip("resource")
    save(tmp_path / "big.png", np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8))
    predict(capsys, "big.png", write_video(tmp_path / "clip.mp4"), "--out=out")
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2048, limits[1]))
    try:
        _, errors = predict(capsys, *arguments.split(), status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "too large" in errors and contents(tmp_path) == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("options", ["--out=out", "--out=new --labels=yolo"])
def test_a_stop_during_a_video_leaves_earlier_results_whole(tmp_path, capsys, monkeypatch, stop, options):
    predict(capsys, write_video(tmp_path / "clip.mp4"), "--out=out")
    before, rows = contents(tmp_path), Detections.rows
    monkeypatch.setattr(Detections, "rows", lambda one: rows(one) if one.frame < 9 else signal.raise_signal(stop))
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    with pytest.raises(SystemExit, match=str(128 + stop)):
        sys.exit(main(["predict", "model.onnx", "clip.mp4", "--json", *options.split()]))
    signal.signal(signal.SIGINT, earlier)
    assert len(json.loads(capsys.readouterr().out)) == 9 and contents(tmp_path) == before


def test_a_camera_is_recorded_until_it_is_stopped(tmp_path, capsys, monkeypatch):
    camera = mock.Mock(**{"get.return_value": 30.0, "read.return_value": (True, red_left()[..., ::-1].copy())})
    camera.read.side_effect = [mock.DEFAULT] * 4 + [KeyboardInterrupt]
    monkeypatch.setattr(cv2, "VideoCapture", {0: camera}.get)
    rows, _ = predict(capsys, 0, "--out=out")
    assert [(row["image"], row["label"], row["frame"]) for row in rows] == [("camera0", "red", n) for n in range(4)]
    with Video(next((tmp_path / "out").glob("camera0-*.boxes.mp4"))) as saved:
        assert len(list(saved)) == 4 and camera.release.called


def test_a_named_stream_is_read_and_its_password_never_shown(tmp_path, capsys, monkeypatch):
    write_video(tmp_path / "live.ts", 5)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        addresses = [f"http://me:secret@{host}/{name}.ts" for name in ("gone", "live")]
        rows, errors = predict(capsys, *addresses, status=1)
        server.shutdown()
    assert [row["image"] for row in rows] == [f"http://{host}/live.ts"] * 5
    assert "gone.ts cannot be read" in errors and "secret" not in errors


def test_lines_and_labels_are_options(tmp_path, capsys):
    save(tmp_path / "a.png", red_left(200, 200))
    predict(capsys, "a.png", "--out=out", "--line-width=12", "--hide-labels")
    green = np.asarray(PIL.Image.open("out/a.boxes.jpg"))[..., 1] > 128
    assert green[100].sum() == 24 and not green[14:186, 14:98].any()


def test_folders_need_nothing_that_only_linux_has(tmp_path, capsys, monkeypatch):
    for name in ("pread", "posix_fadvise", "sched_getaffinity", "fork", "getuid"):
        monkeypatch.delattr(os, name, raising=False)
    dataset = load(voc_folder(tmp_path / "voc", {"train": ["a", "b"]}))
    assert dataset.split("train")[0].image.read().shape == (60, 80, 3)
    assert predict(capsys, "voc/JPEGImages", "--out=out")[0]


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
sys.modules["safetensors"] = None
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
