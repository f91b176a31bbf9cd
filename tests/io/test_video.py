import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from halves import write_video

from ssod_jax.io.video import Frame, Video, VideoWriter


def encode(path, images, codec="h264", options=None, title="", **settings):
    with av.open(str(path), "w") as container:
        container.metadata["title"] = title
        stream = container.add_stream(codec, 25, options or {}, width=64, height=48, pix_fmt="yuv420p")
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        for image in images:
            container.mux(
                stream.encode(image if isinstance(image, av.VideoFrame) else av.VideoFrame.from_ndarray(image))
            )
        container.mux(stream.encode(None))
    return path


def flat(colour):
    return np.full((48, 64, 3), colour, np.uint8)


def frames(path):
    with Video(path) as video:
        return list(video)


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((-1, 0, 0, -1), lambda image: np.rot90(image, 2)),
        ((0, 1, -1, 0), lambda image: np.rot90(image, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((0, 1, 1, 0), lambda image: image.swapaxes(0, 1)),
    ],
)
def test_the_display_matrix_mirrors_and_turns(tmp_path, matrix, shown):
    path = write_video(tmp_path / "clip.mp4", 2)
    stored, data = frames(path)[1].image, bytearray(path.read_bytes())
    struct.pack_into(">2i4x2i", data, data.index(b"tkhd") + 44, *(value << 16 for value in matrix))
    path.write_bytes(data)
    np.testing.assert_array_equal(frames(path)[1].image, shown(stored))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_pixels_become_square(tmp_path, suffix):
    path = encode(tmp_path / f"clip{suffix}", [flat(90)] * 2, sample_aspect_ratio=Fraction(2))
    assert frames(path)[0].image.shape == (48, 128, 3)


def test_a_title_plays_no_part(tmp_path):
    path = encode(tmp_path / "clip.avi", [flat(90)] * 10, "mpeg4", title="XXXX")
    path.write_bytes(path.read_bytes().replace(b"XXXX", "動画".encode("shift_jis")))
    assert len(frames(path)) == 10


@pytest.mark.parametrize("suffix", [".avi", ".mp4", ".ts"])
def test_frames_that_are_stored_out_of_order_come_in_order(tmp_path, suffix):
    levels = range(20, 220, 10)
    read = frames(encode(tmp_path / f"clip{suffix}", map(flat, levels), options={"bf": "3", "b_strategy": "0"}))
    np.testing.assert_allclose([image.mean() for image, _ in read], levels, atol=4)
    assert [25 * time for _, time in read] == list(range(20))


@pytest.mark.parametrize(
    ("colorspace", "color_range", "yuv"), [(6, 1, (112, 93, 189)), (1, 1, (104, 100, 187)), (1, 2, (102, 96, 195))]
)
def test_colours_follow_the_videos_own_matrix_and_range(tmp_path, colorspace, color_range, yuv):
    """BT.601, BT.709, and BT.709 over the full range. The colour also survives being saved."""
    planes = np.repeat(np.uint8(yuv), [48 * 64, 12 * 64, 12 * 64]).reshape(72, 64)
    stored = av.VideoFrame.from_ndarray(planes, "yuv420p")
    stored.colorspace, stored.color_range = colorspace, color_range
    (frame,) = frames(encode(tmp_path / "in.mp4", [stored], colorspace=colorspace, color_range=color_range))
    with VideoWriter(tmp_path / "out.mp4", Fraction(25)) as writer:
        writer.write(Frame(frame.image, Fraction(0)))
    for image in (frame.image, frames(tmp_path / "out.mp4")[0].image):
        np.testing.assert_allclose(image[20, 20], (208, 76, 42), atol=5)
