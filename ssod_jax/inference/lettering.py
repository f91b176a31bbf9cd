"""Class names in any script as pixels, in whichever of the system's fonts has their letters."""

import importlib.util
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import PIL.Image
from jaxtyping import UInt8
from PIL import ImageDraw, ImageFont

log = logging.getLogger(__name__)

BUILT_IN = ""
"""Stands for Pillow's own font, which has ASCII."""
NO_LETTER = "\U0010ffff"
"""No font has this, so it draws as the sign for a missing letter."""
UNUSUAL_STYLES = ("bold", "italic", "oblique", "light", "thin", "black", "condensed", "mono", "serif")


@cache
def _font_files() -> list[str]:
    """Plain sans-serif faces first."""
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    windows = [f"{os.environ.get('WINDIR')}/Fonts", f"{os.environ.get('LOCALAPPDATA')}/Microsoft/Windows/Fonts"]
    folders = [f"{data}/fonts", "~/.fonts", "/usr/share/fonts", "/usr/local/share/fonts", *windows]
    folders += ["~/Library/Fonts", "/Library/Fonts", "/System/Library/Fonts"]
    if (matplotlib := importlib.util.find_spec("matplotlib")) and matplotlib.origin:  # It brings DejaVu.
        folders.append(f"{Path(matplotlib.origin).parent}/mpl-data/fonts/ttf")
    files = (path for folder in folders for path in Path(os.path.expanduser(folder)).rglob("*.[otOT][tT][fcFC]"))  # noqa: PTH111
    names = {str(path): path.name.lower() for path in files if "lastresort" not in path.name.lower()}
    return sorted(names, key=lambda p: (sum(map(names[p].count, UNUSUAL_STYLES)), "sans" not in names[p], names[p]))


@lru_cache(maxsize=32)
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)  # type: ignore[return-value]


def _fonts_with(text: str) -> Iterator[str]:
    letters = [letter for letter in set(text) if letter.isprintable() and not letter.isspace()]
    for file in _font_files():
        with suppress(OSError):  # FreeType cannot scale some fonts, such as emoji.
            font = ImageFont.truetype(file, 16, layout_engine=ImageFont.Layout.BASIC)
            missing = bytes(font.getmask(NO_LETTER))
            if all(bytes(font.getmask(letter)) != missing for letter in letters):
                yield file


@cache
def _font_for(text: str) -> str | None:
    return BUILT_IN if text.isascii() else next(_fonts_with(text), None)


@cache
def _runs(name: str) -> list[tuple[str, str]] | None:
    """The name in one font, or else each word in its own."""
    if (file := _font_for(name)) is not None:
        return [(name, file)]
    runs = [(f"{word} ", file) for word in name.split() if (file := _font_for(word)) is not None]
    if len(runs) == len(name.split()):
        return runs
    log.warning("Note: no font here can show %r, so pictures give its class id. Install a Noto font for it.", name)
    return None


def has_font(name: str) -> bool:
    return _runs(" ".join(name.split())) is not None


def legible(classes: Sequence[str], label: int) -> str:
    """The class's name, or its id if no font can show it."""
    return " ".join(classes[label].split()) if has_font(classes[label]) else f"class {label}"


@lru_cache(maxsize=4096)
def lettering(text: str, size: int) -> UInt8[np.ndarray, "h w"]:
    """How much ink covers each pixel. The height depends on `size` alone, so that pieces can be joined."""
    runs = [(part, _font(file, size)) for part, file in _runs(text) or [(text, BUILT_IN)]]
    starts = np.cumsum([size / 5, *(font.getlength(part) for part, font in runs)]).tolist()
    ink = PIL.Image.new("L", (round(starts[-1] + size / 5), round(1.3 * size)))
    for start, (part, font) in zip(starts, runs, strict=False):
        ImageDraw.Draw(ink).text((round(start), size), part, 255, font, anchor="ls")
    return np.asarray(ink)
