"""Images as upright 8-bit RGB arrays. Pillow reads the headers, and OpenCV, which is quicker, most of the pixels."""

import io
import logging
import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
import PIL.Image
from PIL import TiffImagePlugin as tiff

from ssod_jax.errors import UserError
from ssod_jax.io.files import write_atomically
from ssod_jax.types import SIXTEEN_BITS, Image, PixelRange

log = logging.getLogger(__name__)

HEIC_SUFFIXES = (".heic", ".heif", ".hif")
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", *HEIC_SUFFIXES}
)
MAX_PIXELS = 120_000_000
MAX_BYTES = 512 * 2**20
JPEG_QUALITY = 95
ORIENTATION_TAG = 0x0112
JPEG_FORMATS, JPEG_SCAN, JPEG_END = ("JPEG", "MPO"), b"\xff\xda", b"\xff\xd9"
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
FOUR_BANDS = "RGBX"
"""The mode of the TIFFs that decode only when every band is asked for."""
NARROW = 1 / 8
"""Values that span less than this share of their range, as a thermal camera's do, are stretched to fill it."""

TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
"""What makes each EXIF orientation upright: whether to swap the axes, then to mirror x, then to mirror y."""


class Header(NamedTuple):
    stored_size: tuple[int, int]
    """Width and height before the EXIF orientation is applied."""
    orientation: int
    format: str
    mode: str
    deep: bool = False
    """Whether a value takes more than 8 bits."""
    least_bytes: int = 0
    """A shorter file is certainly truncated."""

    @property
    def size(self) -> tuple[int, int]:
        width, height = self.stored_size
        return (height, width) if TURNS[self.orientation][0] else (width, height)


def read_header(file: BinaryIO, name: str) -> Header:
    """Decodes no pixels, so an image past the limit is refused at once."""
    file.seek(0)
    start = file.read(16)
    if start[4:8] == b"ftyp" and start[8:12] in HEIC_BRANDS:
        _enable_heic(name)
    try:
        header = _tiff_header(file, start, name) if start[:4] in tiff.PREFIXES else _header(PIL.Image.open(file))
    except PIL.Image.DecompressionBombError:
        header = None
    except OSError, ValueError, KeyError, struct.error:
        raise UserError(f"{name} is not an image, or is truncated or damaged.") from None
    if not header or math.prod(header.stored_size) > MAX_PIXELS:
        raise UserError(f"{name} is too large: the limit is {MAX_PIXELS:,} pixels.")
    return header


def _enable_heic(name: str) -> None:
    try:
        import pillow_heif
    except ModuleNotFoundError:
        raise UserError(f"{name} is not read, since HEIC needs one more package: pip install pillow-heif") from None
    pillow_heif.register_heif_opener()


def _header(image: PIL.ImageFile.ImageFile) -> Header:
    decoder, *_, layout = image.tile[0] if image.tile else ("", "")
    # Pillow calls 16-bit colour plain RGB, and only the decoder's arguments tell.
    deep = image.mode[0] in "IF" or ";16B" in str(layout) or (decoder == "ppm" and layout[-1] > 255)  # type: ignore[index, operator]
    plain = decoder == "raw" and image.format in ("PPM", "BMP") and image.mode != "1"
    least_bytes = image.width * image.height * len(image.getbands()) * plain
    return Header(image.size, _orientation(image), image.format or "", image.mode, deep, least_bytes)


def _tiff_header(file: BinaryIO, start: bytes, name: str) -> Header:
    """From the tags, since Pillow does not open float colour, and states a size that is already turned."""
    tags = tiff.ImageFileDirectory_v2(start if start[2] == ord("+") else start[:8])  # A + marks BigTIFF.
    file.seek(tags.next)
    tags.load(file)
    size, orientation = (tags[tiff.IMAGEWIDTH], tags[tiff.IMAGELENGTH]), tags.get(ORIENTATION_TAG)
    bands, bits = tags.get(tiff.SAMPLESPERPIXEL, 1), tags.get(tiff.BITSPERSAMPLE, (1,))[0]
    planes = bands > 1 and tags.get(tiff.PLANAR_CONFIGURATION) == 2
    half_float = bits == 16 and tags.get(tiff.SAMPLEFORMAT, (1,))[0] == 3
    photometric, plain_alpha = tags.get(tiff.PHOTOMETRIC_INTERPRETATION), tags.get(tiff.EXTRASAMPLES) == (2,)
    odd_grey = bands > 1 and photometric == 1 and not (bands == 2 and plain_alpha and not planes)
    # The decoders fail on these, or mix bands up.
    if bands > 4 or half_float or (planes or bands == 2 if bits > 8 else odd_grey):
        raise UserError(
            f"{name} is not read: it is a TIFF of {bands} band(s) of {bits} bits in an unusual layout. "
            "Save it as grey, or as RGB interleaved by pixel, in 8- or 16-bit integers or 32-bit floats."
        )
    mode = "RGB" if bands > 2 else "L" if bits == 8 else "I" if bits > 8 else "1"
    if bands == 4 and photometric in (1, 2) and (bits > 16 or (bits == 8 and not plain_alpha)):
        mode = FOUR_BANDS
    starts = tags.get(tiff.STRIPOFFSETS) or tags[tiff.TILEOFFSETS]
    lengths = tags.get(tiff.STRIPBYTECOUNTS) or tags.get(tiff.TILEBYTECOUNTS, (0,))
    return Header(size, orientation if orientation in TURNS else 1, "TIFF", mode, bits > 8, starts[-1] + lengths[-1])


def _orientation(image: PIL.Image.Image) -> int:
    """A missing or nonsensical value means that the image is upright as stored."""
    if "exif" not in image.info and image.format != "AVIF":
        return 1
    try:
        value = image.getexif().get(ORIENTATION_TAG)
    except SyntaxError, ValueError, OSError:
        return 1
    return value if isinstance(value, int) and value in TURNS else 1


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turns an image or a mask from its stored frame."""
    return turned(pixels, *TURNS[orientation])


def turned(pixels: np.ndarray, swap: bool, mirror_x: bool, mirror_y: bool) -> np.ndarray:
    pixels = pixels.swapaxes(0, 1) if swap else pixels
    return np.ascontiguousarray(pixels[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1])


def check_bytes(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{name} is too large: the limit for an image is {MAX_BYTES // 2**20} MiB.")


def decode(data: bytes, name: str, turn: bool = True, warn: bool = False) -> np.ndarray:
    """Pixels of the file's own type, in one channel or three. `warn` names a JPEG whose last bytes are missing."""
    header = read_header(io.BytesIO(data), name)
    if header.mode == FOUR_BANDS:
        bands = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        pixels = None if bands is None else bands[..., 2::-1]
    elif header.format in ("TIFF", "AVIF", "HEIF") and not header.deep:  # OpenCV would darken a TIFF by its alpha.
        pixels = _with_pillow(data)
    else:
        pixels = _with_opencv(data, header)
    if pixels is None and header.format in JPEG_FORMATS:
        pixels = _short_jpeg(data)
        if pixels is not None and warn:
            log.warning("Note: %s lacks its last bytes, and was read without them.", name)
    if pixels is None:
        raise UserError(f"{name} is truncated or damaged, and cannot be decoded.")
    already_turned = header.format == "TIFF"  # By either library.
    return upright(pixels, header.orientation) if turn and not already_turned else pixels


def _with_pillow(data: bytes) -> Image | None:
    try:
        return np.array(PIL.Image.open(io.BytesIO(data)).convert("RGB"))
    except OSError, ValueError, SyntaxError, EOFError, RuntimeError:
        return None


def _with_opencv(data: bytes, header: Header) -> np.ndarray | None:
    colour = cv2.IMREAD_COLOR_RGB if header.mode[0] not in "IF" else cv2.IMREAD_GRAYSCALE
    flags = colour | cv2.IMREAD_IGNORE_ORIENTATION | (cv2.IMREAD_ANYDEPTH if header.deep else 0)
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)


def _short_jpeg(data: bytes) -> Image | None:
    """Accepted if it breaks off in its last scan, and near the bottom. The decoder paints what is missing grey."""
    scan = data[data.rfind(JPEG_SCAN) :][:16].ljust(16, b"\0")
    last_coefficient, missing_bits = scan[6 + 2 * min(scan[4], 4) :][:2]
    pixels = _with_pillow(data + JPEG_END) if last_coefficient == 63 and missing_bits % 16 == 0 else None
    if pixels is None:
        return None
    lost_rows = np.logical_and.accumulate((pixels == 128).all(axis=(1, 2))[::-1]).sum()
    return pixels if lost_rows <= len(pixels) / 20 else None


def extremes(pixels: np.ndarray) -> np.ndarray:
    """The least and the greatest finite value."""
    values = pixels[np.isfinite(pixels)] if pixels.dtype.kind == "f" else pixels
    return np.array([values.min(), values.max()] if values.size else [0, 0], pixels.dtype)


def pixel_range_of(pixels: np.ndarray) -> PixelRange:
    """From 0 to the next power of two, so that 12-bit values give 4096, and fractions give 1."""
    least, most = map(float, extremes(pixels))
    top = max(most, 1) if pixels.dtype.kind == "f" else max(most + 1, 256)
    black, white = -(2.0 ** math.ceil(math.log2(-least))) if least < 0 else 0.0, 2.0 ** math.ceil(math.log2(top))
    return (least, most) if 0 < most - least < NARROW * (white - black) else (black, white)


def as_rgb(pixels: np.ndarray, pixel_range: PixelRange | None = None) -> Image:
    """Deep values are scaled linearly by `pixel_range`, or else by their own. A fourth channel is dropped."""
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels[..., :3]
    if pixels.dtype != np.uint8:
        if not pixel_range or (pixel_range == SIXTEEN_BITS and pixels.dtype.kind == "f"):
            pixel_range = pixel_range_of(pixels)
        black, white = pixel_range
        deep, pixels = pixels, np.empty(pixels.shape, np.uint8)
        for top in range(0, len(deep), 256):  # In strips, since floats take four times the memory.
            levels = (deep[top : top + 256].astype(np.float32).clip(black, white) - black) * (256 / (white - black))
            pixels[top : top + 256] = np.nan_to_num(levels).clip(0, 255)
    return np.ascontiguousarray(pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels)


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (a Path costs as much as a small image)
            check_bytes(os.fstat(file.fileno()).st_size, os.fspath(path))
            yield file
    except OSError as error:
        raise UserError(f"Cannot read {os.fspath(path)}: {error.strerror}.") from None


@dataclass(frozen=True, slots=True)
class ImageFile:
    path: str | os.PathLike[str]
    stamp: bytes = b""
    """A digest of the content, where a dataset has checked the file."""
    deep: bool = False
    pixel_range: PixelRange | None = None

    @property
    def name(self) -> str:
        return os.fspath(self.path)

    def decode(self, warn: bool = False) -> np.ndarray:
        with opened(self.path) as file:
            return decode(file.read(), self.name, warn=warn)

    def read(self) -> Image:
        return as_rgb(self.decode(), self.pixel_range)


def read_image(source: Any, pixel_range: PixelRange | None = None, warn: bool = False) -> Image:
    """Takes a path, encoded bytes, a PIL image, or an array of grey, RGB or RGBA pixels."""
    if isinstance(source, str | os.PathLike):
        return as_rgb(ImageFile(source).decode(warn), pixel_range)
    if isinstance(source, bytes):
        return as_rgb(decode(source, "The data", warn=warn), pixel_range)
    if isinstance(source, PIL.Image.Image):
        try:  # Pillow's own conversion clips deep values to white.
            pixels = np.asarray(source if source.mode[0] in "IF" else source.convert("RGB"))
        except OSError as error:
            raise UserError(f"{getattr(source, 'filename', '') or 'The image'} cannot be decoded: {error}.") from None
        return upright(as_rgb(pixels, pixel_range), _orientation(source))
    pixels = np.asarray(source)
    if not pixels.size or (pixels.ndim != 2 and pixels.shape[2:] not in ((1,), (3,), (4,))):
        raise UserError(f"An image array must be height × width, with 1, 3 or 4 channels last, not {pixels.shape}.")
    # Other arrays could be on any scale, unless the model was trained on such values.
    if pixels.dtype not in (np.uint8, np.uint16) and pixel_range in (None, SIXTEEN_BITS):
        raise UserError(f"An image array must hold uint8 or uint16, not {pixels.dtype}. Scale it to 0–255 and cast it.")
    return as_rgb(pixels, pixel_range)


def write_image(path: Path, image: PIL.Image.Image) -> None:
    """PNG or JPEG, by the suffix. Encoded in memory, since Pillow overlooks a write that a full disk cuts short."""
    image.save(file := io.BytesIO(), "PNG" if path.suffix.lower() == ".png" else "JPEG", quality=JPEG_QUALITY)
    write_atomically(path, file.getvalue())
