"""Label files as bytes, text and numbers, with errors that name the file."""

import math
import mmap
import os
import unicodedata
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

from ssod_jax.errors import UserError

MAX_LABEL_BYTES = 16 * 2**20
"""For a file that labels one image."""
MAX_TABLE_BYTES = 4 * 2**30
"""For a file that labels a whole split."""
XML_ERRORS = (ElementTree.ParseError, ValueError, LookupError)
INVISIBLE = str.maketrans("\xa0\u202f", "  ", "\0\u200b\ufeff")


def read_bytes(path: str, limit: int = MAX_LABEL_BYTES) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as the read)
            if os.fstat(file.fileno()).st_size > limit:
                raise UserError(f"{path} is too large: the limit for such a file is {limit // 2**20:,} MiB.")
            return file.read()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def read_head(path: str, size: int = 256) -> bytes:
    """To tell what a file is. One that cannot be read is nothing."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read(size)
    return b""


def read_xml(path: str, limit: int = MAX_LABEL_BYTES) -> bytes:
    data = read_bytes(path, limit)
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise UserError(f"{path} declares XML entities, which are refused since they can expand without limit.")
    return data.lstrip()


def read_text(path: str, limit: int = MAX_LABEL_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.") from None


def read_lines(path: str, limit: int = MAX_LABEL_BYTES) -> list[str]:
    """Stripped, and without the empty ones."""
    return [stripped for line in read_text(path, limit).splitlines() if (stripped := line.strip())]


def contains(path: str, *words: bytes) -> bool:
    """Whether a file, which may be huge, holds all the words."""
    if not Path(path).stat().st_size:
        return False
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.find(word) >= 0 for word in words)


def number(text: str | None, where: str) -> float:
    try:
        return float(text or "")
    except ValueError:
        raise UserError(f"{where} should be a number such as 10.5, not {(text or '').strip()!r}.") from None


@lru_cache(maxsize=4096)
def class_name(written: str) -> str:
    """Undoes what cannot be seen: spaces around it, no-break spaces, and accents stored apart from their letters."""
    return unicodedata.normalize("NFC", written.translate(INVISIBLE).strip())


def declared_size(width: float | str | None, height: float | str | None) -> tuple[int, int] | None:
    """Only a cross-check, since the image has the true size. So anything but two numbers counts as undeclared."""
    try:
        size = float(width or 0), float(height or 0)
    except ValueError:
        return None
    return (round(size[0]), round(size[1])) if 0 < min(size) <= sum(size) < math.inf else None
