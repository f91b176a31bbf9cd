"""Images as upright RGB arrays. Pillow reads the headers, and OpenCV, which is quicker, decodes the pixels."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
import PIL.Image

from ssod_jax.errors import UserError
from ssod_jax.types import Image

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".ppm", ".pgm", ".tif", ".tiff"})
MAX_PIXELS = 120_000_000
MAX_BYTES = 512 * 2**20
ORIENTATION_TAG = 0x0112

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
    compressed: bool

    @property
    def size(self) -> tuple[int, int]:
        width, height = self.stored_size
        return (height, width) if TURNS[self.orientation][0] else (width, height)


def read_header(file: BinaryIO, name: str) -> Header:
    """Decodes no pixels, so an image past the limit is refused at once."""
    too_large = f"{name} is too large: the limit is {MAX_PIXELS:,} pixels."
    try:
        image = PIL.Image.open(file)
    except PIL.Image.DecompressionBombError:
        raise UserError(too_large) from None
    except (OSError, ValueError):
        raise UserError(f"{name} is not an image, or is truncated or damaged.") from None
    if image.width * image.height > MAX_PIXELS:
        raise UserError(too_large)
    compressed = not image.tile or image.tile[0][0] != "raw"
    return Header(image.size, _orientation(image), image.format or "", image.mode, compressed)


def _orientation(image: PIL.Image.Image) -> int:
    """A missing or nonsensical value means that the image is upright as stored."""
    if "exif" not in image.info:
        return 1
    try:
        value = image.getexif().get(ORIENTATION_TAG)
    except (SyntaxError, ValueError, OSError):
        return 1
    return value if isinstance(value, int) and value in TURNS else 1


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turns an image or a mask from its stored frame."""
    swap, mirror_x, mirror_y = TURNS[orientation]
    turned = pixels.swapaxes(0, 1) if swap else pixels
    return np.ascontiguousarray(turned[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1])


def check_bytes(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{name} is too large: the limit for an image is {MAX_BYTES // 2**20} MiB.")


def decode_image(data: bytes, name: str, orientation: int | None = None) -> Image:
    """A caller that has already read the header passes its `orientation`, which saves reading it again."""
    orientation = orientation or read_header(io.BytesIO(data), name).orientation
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if data else None
    if pixels is None:
        raise UserError(f"{name} is truncated or damaged, and cannot be decoded.")
    return pixels if orientation == 1 else upright(pixels, orientation)


@dataclass(frozen=True, slots=True)
class ImageFile:
    path: str | os.PathLike[str]
    orientation: int | None = None
    """Known once a dataset has checked the header."""
    stamp: bytes = b""
    """A digest of the content, where a dataset has taken one."""

    @property
    def name(self) -> str:
        return os.fspath(self.path)

    def read(self) -> Image:
        try:
            with open(self.path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as a small image)
                check_bytes(os.fstat(file.fileno()).st_size, self.name)
                data = file.read()
        except OSError as error:
            raise UserError(f"Cannot read {self.name}: {error.strerror}.") from None
        return decode_image(data, self.name, self.orientation)


def read_image(source: str | Path | bytes) -> Image:
    return decode_image(source, "The data") if isinstance(source, bytes) else ImageFile(source).read()


def as_image(source: str | Path | bytes | np.ndarray | PIL.Image.Image) -> Image:
    """Takes a path, encoded bytes, a PIL image, or an array of grey, RGB or RGBA pixels of 8 or 16 bits."""
    if isinstance(source, str | os.PathLike | bytes):
        return read_image(source)
    if isinstance(source, PIL.Image.Image):
        deep = source.mode.startswith("I")  # Pillow's own conversion clips 16-bit values to white.
        try:
            pixels = np.asarray(source).astype(np.uint16) if deep else np.asarray(source.convert("RGB"))
        except OSError as error:
            raise UserError(f"{getattr(source, 'filename', '') or 'The image'} cannot be decoded: {error}.") from None
        return upright(as_image(pixels), _orientation(source))
    pixels = np.asarray(source)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise UserError(f"An image array must be height × width, with 1, 3 or 4 channels last, not {pixels.shape}.")
    if pixels.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise UserError(f"An image array must hold uint8 or uint16, not {pixels.dtype}. Scale it to 0–255 and cast it.")
    return np.ascontiguousarray(pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3])
