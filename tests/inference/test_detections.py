import weakref

import numpy as np
import pytest
from halves import red_left, save, write_model, write_video

import ssod_jax
from ssod_jax.inference import lettering
from ssod_jax.inference.detections import Detections
from ssod_jax.inference.drawing import colour, draw_boxes
from ssod_jax.io import media

BLACK = np.zeros((120, 200, 3), np.uint8)


@pytest.fixture
def detector(tmp_path):
    return ssod_jax.load(write_model(tmp_path / "model.onnx"))


def test_results_know_their_source_and_index_like_arrays(detector, tmp_path):
    found = detector(path := save(tmp_path / "a.png", np.full((40, 60, 3), (250, 200, 100), np.uint8)))
    assert (found.source, found.size, found.frame, len(found)) == (str(path), (60, 40), None, 6)
    assert [len(found[index]) for index in (found.scores > 0.5, 0, -1, slice(3), [0, 2], [])] == [4, 1, 1, 3, 2, 0]
    assert [one.names for one in found][::2] == [["red"], ["green"], ["<b>=blue"]]
    assert found[found.scores > 0.5].plot().size == (60, 40)


@pytest.mark.parametrize("threshold", [0.5, 1])
def test_results_go_to_pandas_and_supervision(detector, threshold):
    found = detector(red_left() // 4 * 3, threshold)
    table, other = found.to_pandas(), found.to_supervision()
    assert table.label.tolist() == other["class_name"].tolist() == found.names == ["red"] * (threshold < 1)
    assert table[["x0", "y0", "x1", "y1"]].to_numpy().tolist() == other.xyxy.tolist() == found.boxes.tolist()
    assert table.class_id.tolist() == other.class_id.tolist() == found.labels.tolist()


def test_a_stream_reads_a_video_and_keeps_no_pixels(detector, tmp_path):
    results, pixels = [], []
    for found in detector.stream(path := write_video(tmp_path / "clip.mp4", 6, 10)):
        results.append(found), pixels.append(weakref.ref(found.picture.content))
    assert [(found.source, found.frame, found.time) for found in results] == [(str(path), n, n / 10) for n in range(6)]
    assert not any(reference() is not None for reference in pixels[:-1])
    assert results[2].plot().size == (64, 48)
    with pytest.raises(ssod_jax.UserError, match="stream"):
        detector(path)


def test_a_stream_reads_a_folder_past_a_bad_file(detector, tmp_path):
    save(tmp_path / "in/a.png").write_bytes(b"broken")
    save(tmp_path / "in/b.png"), write_video(tmp_path / "in/c/d.mp4", 2)
    assert [found.source[-5:] for found in detector.stream(tmp_path / "in")] == ["b.png", "d.mp4", "d.mp4"]


def test_a_stream_tells_one_image_from_a_stack(detector):
    assert [len(list(detector.stream(pixels))) for pixels in (red_left(), np.stack([red_left()] * 2))] == [1, 2]


def test_large_photographs_are_read_one_at_a_time(detector, tmp_path, monkeypatch):
    monkeypatch.setattr(media, "PIXELS_AHEAD", 48 * 64)
    paths = iter([save(tmp_path / "a.png")] * 9)
    detector.batch_size = 8
    next(detector.stream(paths))
    assert len(list(paths)) == 8


def test_one_object_is_drawn_under_its_best_class_alone():
    boxes = np.float32([[20, 40, 80, 100], [21, 41, 80, 100], [120, 40, 180, 100]])
    found = Detections(boxes, np.float32([0.9, 0.6, 0.5]), np.array([0, 1, 1]), ("cat", "dog"))
    assert found.distinct().names == ["cat", "dog"]
    np.testing.assert_array_equal(found.draw(BLACK), found[[0, 2]].draw(BLACK))


def test_labels_hide_no_small_object():
    corners = np.array([(x, y) for x in range(4, 190, 23) for y in range(2, 110, 19)])
    drawn = draw_boxes(BLACK, np.hstack([corners, corners + 8]), np.zeros(len(corners), int), ["ball"])
    assert max(drawn[y : y + 8, x : x + 8].any(axis=2).mean() for x, y in corners) < 1 / 3
    assert tuple(drawn[1, 8]) == colour(0)


@pytest.mark.parametrize("fonts", [True, False])
def test_names_in_any_script_are_told_apart(monkeypatch, fonts):
    """All in one colour, so that only the lettering differs."""
    if not fonts:
        monkeypatch.setattr(lettering, "_runs", lambda name: [(name, lettering.BUILT_IN)] if name.isascii() else None)
    names, box = (
        ["安全帽", "反光衣", "헬멧", "조끼", "หมวก", "กล้อง", "κράνος", "γιλέκο", "??"],
        np.float32([[9, 40, 90, 99]]),
    )
    pictures = {draw_boxes(BLACK, box, np.array([n]), names, colours=np.array([0])).tobytes() for n in range(9)}
    assert len(pictures) == len(names)
    assert lettering.legible(names, 6) == ("κράνος" if fonts else "class 6")
