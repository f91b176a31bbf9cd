import io
import struct
import sys
import zlib

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
from label_files import coco_json, image, label_map, load, refusal, voc_object, voc_xml, write
from tiny import tiny_config

from ssod_jax.data.sources import examine
from ssod_jax.detectors import build_detector
from ssod_jax.errors import UserError
from ssod_jax.io.images import MAX_BYTES, read_image

ORANGE = (255, 128, 0)


def marked(path, orientation):
    """40×20 as stored, and black but for a white box at (4, 2, 16, 8)."""
    pixels, exif = np.zeros((20, 40, 3), np.uint8), PIL.Image.Exif()
    pixels[2:8, 4:16], exif[0x0112] = 255, orientation
    PIL.Image.fromarray(pixels).save(path, exif=exif.tobytes(), quality=100)
    return path


def extent(bright):
    rows, columns = np.nonzero(bright)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_way_in_gives_the_upright_image(tmp_path, orientation, suffix):
    path = marked(tmp_path / f"a{suffix}", orientation)
    expected = np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(marked(tmp_path / "b.png", orientation))))
    (example,) = load(voc_xml(tmp_path / "a.xml", size=None)).split("all")
    assert (example.height, example.width) == expected.shape[:2]
    for pixels in (
        read_image(path),
        read_image(path.read_bytes()),
        example.image.read(),
        read_image(PIL.Image.open(path)),
    ):
        np.testing.assert_array_equal(pixels > 128, expected > 128)


@pytest.mark.parametrize("declared", [(20, 40), None])
def test_labels_on_a_turned_image_are_upright_by_default(tmp_path, declared):
    marked(tmp_path / "a.jpg", 6)
    (example,) = load(voc_xml(tmp_path / "a.xml", voc_object("cat", (13, 5, 18, 16)), size=declared)).split("all")
    assert example.boxes[0].tolist() == extent(example.image.read()[..., 0] > 128)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_in_the_stored_frame_are_turned_with_the_image(tmp_path, orientation):
    marked(tmp_path / "a.jpg", orientation)
    outline = {"segmentation": [[4, 2, 16, 2, 16, 8, 4, 8]]}
    labels = coco_json(tmp_path / "x.json", {1: "a.jpg"}, [(1, 1, [4, 2, 12, 6], outline)], {1: "cat"})
    write(labels, labels.read_text().replace('"file_name"', '"width": 40, "height": 20, "file_name"'))
    (example,) = load(labels).split("all")
    assert (example.width, example.height) == (20, 40)
    assert example.boxes[0].tolist() == extent(example.image.read()[..., 0] > 128) == extent(example.mask.read())


@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\x08\0\0\0\xff\xff", 0, 99])
def test_nonsense_exif_changes_nothing(tmp_path, exif):
    path = (
        image(tmp_path / "a.jpg", (40, 20), exif=exif) if isinstance(exif, bytes) else marked(tmp_path / "a.jpg", exif)
    )
    assert read_image(path).shape == (20, 40, 3)


@pytest.mark.parametrize(
    ("mode", "suffix", "expected"),
    [
        ("L", ".jpg", (151,) * 3),
        ("LA", ".png", (151,) * 3),
        ("1", ".png", (255,) * 3),
        ("P", ".png", ORANGE),
        ("RGBA", ".png", ORANGE),
        ("CMYK", ".jpg", ORANGE),
        ("CMYK", ".tif", ORANGE),
        ("RGB", ".webp", ORANGE),
        ("RGB", ".ppm", ORANGE),
        ("RGB", ".bmp", ORANGE),
        ("I;16", ".png", (128,) * 3),
        ("I;16", ".tif", (128,) * 3),
        ("I;16", ".pgm", (128,) * 3),
    ],
)
def test_every_mode_gives_three_right_channels(tmp_path, mode, suffix, expected):
    plain = PIL.Image.new("RGB", (8, 6), ORANGE).convert(mode, dither=0, palette=PIL.Image.Palette.ADAPTIVE)
    (PIL.Image.new(mode, (8, 6), 32768) if mode == "I;16" else plain).save(path := tmp_path / f"a{suffix}")
    for pixels in (read_image(path), read_image(PIL.Image.open(path))):
        assert (pixels.shape, pixels.dtype) == ((6, 8, 3), np.uint8)
        np.testing.assert_allclose(pixels[3, 4], expected, atol=3)


def test_arrays_are_taken_or_refused_with_a_reason():
    assert read_image(np.full((2, 3), 32768, np.uint16)).tolist() == np.full((2, 3, 3), 128).tolist()
    assert read_image(np.ones((2, 3, 4), np.uint8)).shape == (2, 3, 3)
    with pytest.raises(UserError, match="uint8"):
        read_image(np.ones((2, 3, 3)))
    with pytest.raises(UserError, match="channels last"):
        read_image(np.ones((3, 8, 8), np.uint8))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".ppm", ".bmp", ".webp", ".tif"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.7])
def test_a_truncated_image_is_named_on_opening_and_on_reading(tmp_path, suffix, kept):
    path = image(tmp_path / f"cut{suffix}")
    write(path, path.read_bytes()[: int(kept * path.stat().st_size)])
    assert path.name in refusal(voc_xml(tmp_path / "cut.xml"))
    with pytest.raises(UserError, match=path.name):
        read_image(path)


def test_data_after_the_end_of_a_jpeg_is_no_fault(tmp_path):
    path = image(tmp_path / "a.jpg")
    write(path, path.read_bytes() + bytes(9000))
    assert len(load(voc_xml(tmp_path / "a.xml")).split("all")) == 1


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    PIL.Image.new("L", (1, 1)).save(file := io.BytesIO(), "PNG")
    data = bytearray(file.getvalue())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = zlib.crc32(data[12:29]).to_bytes(4)
    with pytest.raises(UserError, match="120,000,000 pixels"):
        read_image(bytes(data))


def test_too_many_bytes_are_refused_unread(tmp_path):
    with (tmp_path / "a.jpg").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(UserError, match="512 MiB"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("crop", ["ssd", "scale"])
def test_a_palette_mask_keeps_its_values_and_its_place_under_augmentation(tmp_path, crop):
    values = np.zeros((60, 80))
    values[18:42, 28:52], values[20:40, 30:50] = 255, 15
    image(tmp_path / "a.jpg"), label_map(tmp_path / "SegmentationClass/a.png", values)
    examples = load(voc_xml(tmp_path / "a.xml", voc_object("person", (31, 21, 50, 40)))).split("all")
    config = tiny_config({"data.image_size": 96, "augment.crop": crop, "augment.zoom": (0.5, 1.6)})
    augmentation, aligned = build_detector(config, ["person"]).augmentation, 0
    for seed in range(20):
        view = augmentation.view(examples, 0, np.ones(1), np.random.default_rng(seed))
        assert set(np.unique(view.mask)) <= {0, 1, 255}
        for box in view.boxes:
            np.testing.assert_allclose(extent(view.mask == 1), box, atol=1)
            aligned += 1
    assert aligned > 10


def test_a_jpeg_without_its_last_bytes_loads_and_is_named(tmp_path):
    path = image(tmp_path / "short.jpg", (400, 400))
    whole = read_image(path)
    write(path, path.read_bytes()[:-40])
    dataset, findings = examine(str(voc_xml(tmp_path / "short.xml", size=None)))
    assert not findings.problems and any("last bytes" in line and "short" in line for line in findings.summary())
    np.testing.assert_allclose(dataset.split("all")[0].image.read()[:380], whole[:380], atol=2)


@pytest.mark.parametrize("suffix", [".avif", ".heic"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_what_phones_write_is_read_upright(tmp_path, suffix, orientation):
    pytest.importorskip("pillow_heif").register_heif_opener()
    path, expected = marked(tmp_path / f"a{suffix}", orientation), read_image(marked(tmp_path / "b.png", orientation))
    (example,) = load(voc_xml(tmp_path / "a.xml", size=None)).split("all")
    assert (example.height, example.width) == expected.shape[:2]
    for pixels in (example.image.read(), read_image(path), read_image(PIL.Image.open(path))):
        np.testing.assert_array_equal(pixels > 128, expected > 128)


def test_heic_without_its_extra_is_not_called_damaged(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UserError, match=r"a\.heic is not read.*pillow-heif"):
        read_image(write(tmp_path / "a.heic", b"\0\0\0\x10ftypheic\0\0\0\0"))


@pytest.mark.parametrize("bands", [3, 4])
@pytest.mark.parametrize(
    ("suffix", "dtype", "unit"),
    [(".tif", "u1", 1), (".png", "u1", 1), (".tif", "u2", 16), (".png", "u2", 256), (".tif", "f4", 1 / 256)],
)
def test_deep_colour_and_a_fourth_band_change_no_colour(tmp_path, suffix, dtype, unit, bands):
    pixels = np.full((6, 8, bands), np.array([30, 128, 250, 40][:bands]) * unit, dtype)
    cv2.imwrite(path := str(tmp_path / f"a{suffix}"), pixels, [cv2.IMWRITE_TIFF_COMPRESSION, 1] * (suffix == ".tif"))
    assert read_image(path)[3, 4].tolist() == [250, 128, 30]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_a_turned_tiff_takes_labels_in_its_stored_frame(tmp_path, dtype):
    pixels, exif = np.zeros((20, 40), dtype), PIL.Image.Exif()
    pixels[2:8, 4:16], exif[0x0112] = 255, 6
    PIL.Image.fromarray(pixels).save(tmp_path / "a.tif", exif=exif)
    (example,) = load(voc_xml(tmp_path / "a.xml", voc_object("cat", (5, 3, 16, 8)), size=(40, 20))).split("all")
    assert example.boxes[0].tolist() == extent(example.image.read()[..., 0] > 128) == [12, 4, 18, 16]
