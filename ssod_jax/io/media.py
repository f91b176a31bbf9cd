"""The files, cameras and streams that a user names, and the pictures in them."""

import logging
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import PIL.Image

from ssod_jax.errors import UserError
from ssod_jax.io.images import IMAGE_SUFFIXES, as_rgb, opened, read_header, read_image
from ssod_jax.types import Image, PixelRange

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv", ".3gp"}
)
STREAM = re.compile(r"(rtsps?|rtmps?|https?|srt|udp|tcp)://", re.IGNORECASE)
CAMERA = re.compile(r"(?:/dev/video)?([0-9]{1,3})")
PIXELS_AHEAD = 40_000_000
"""A stream stops reading ahead while it holds this many, which bounds its memory on any number of cores."""
NAMES_SHOWN = 3


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


@dataclass(frozen=True)
class Media:
    """An image file, a video file, a camera or a network stream."""

    name: str
    """A path, or what stands for one in results: `camera0`, or an address less its password and query."""
    within: Path
    """The path below the folder that was searched, or just the file's name."""
    live: int | str | None = field(default=None, repr=False)
    """A camera's number or a stream's whole address."""

    @property
    def is_video(self) -> bool:
        return self.live is not None or is_video(self.within)


def _live(source: str | int | os.PathLike[str]) -> Media | None:
    text = str(source)
    if isinstance(source, str) and STREAM.match(text):
        address = urlsplit(text)
        return Media(f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}", Path("stream"), text)
    camera = CAMERA.fullmatch(text)
    if camera and (isinstance(source, int) or not (Path(text).is_dir() or Path(text).is_file())):
        return Media(f"camera{camera[1]}", Path(f"camera{camera[1]}"), int(camera[1]))
    return None


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Follows links, but not in circles. A hidden or unreadable folder is given whole, as if it were a file."""
    if (real := folder.resolve()) not in above:
        for path in sorted(folder.iterdir()):
            searched = path.is_dir() and not path.name.startswith(".") and os.access(path, os.R_OK | os.X_OK)
            yield from _files(path, (*above, real)) if searched else [path]


def _in_folder(folder: Path) -> list[Media]:
    found, passed_over = [], defaultdict(list)
    for path in _files(folder):
        suffix, within = path.suffix.lower(), path.relative_to(folder)
        if path.name.startswith("."):
            passed_over["hidden"].append(str(within))
        elif suffix in IMAGE_SUFFIXES or suffix in VIDEO_SUFFIXES:
            found.append(Media(str(path), within))
        else:
            passed_over[suffix or "other"].append(str(within))
    kinds = "; ".join(
        f"{len(names):,} {kind} ({', '.join(names[:NAMES_SHOWN])}{', …' * (len(names) > NAMES_SHOWN)})"
        for kind, names in passed_over.items()
    )
    if not found:
        raise UserError(f"No images or videos in {folder}." + f" It holds: {kinds}." * bool(kinds))
    if kinds:
        log.warning("Note: not read in %s: %s.", folder, kinds)
    return found


def find_media(sources: Iterable[str | int | os.PathLike[str]]) -> list[Media]:
    """Each once. Folders are searched to any depth, and what is not read in them is named."""
    found: dict[object, Media] = {}
    for source in sources:
        if live := _live(source):
            found[live.live] = live
        elif (path := Path(str(source))).exists():
            for media in _in_folder(path) if path.is_dir() else [Media(str(path), Path(path.name))]:
                found.setdefault(Path(media.name).absolute(), media)
        else:
            raise UserError(f"No image, folder or video at {path}.")
    return list(found.values())


@dataclass(eq=False)
class Picture:
    """One image to detect in, and where it came from. A file's pixels are not kept, but read again when needed."""

    content: Any = field(repr=False)
    """What `read_image` takes, or an `ImageSource`. None once it is released."""
    pixel_range: PixelRange | None = None
    media: Media | None = None
    frame: int | None = None
    time: Fraction | None = None
    rate: Fraction | None = None
    """The video's frames a second."""

    def __post_init__(self) -> None:
        if hasattr(self.content, "readable"):  # An open file.
            self.content = self.content.read()

    @property
    def name(self) -> str | None:
        if self.media or isinstance(self.content, str | os.PathLike):
            return self.media.name if self.media else os.fspath(self.content)
        return getattr(self.content, "name", None) or getattr(self.content, "filename", None) or None

    @property
    def live(self) -> bool:
        return self.media is not None and self.media.live is not None

    @cached_property
    def weight(self) -> float:
        """Its share of `PIXELS_AHEAD`. A live frame takes it all, so that its result never waits for the next."""
        content = self.content
        if self.live:
            return 1
        if isinstance(path := getattr(content, "path", content), str | os.PathLike):
            try:
                with opened(path) as file:
                    size = read_header(file, "").size
            except UserError:  # Reading it will name the fault.
                return 0
        else:
            size = content.size if isinstance(content, PIL.Image.Image) else getattr(content, "shape", (0, 0))
        return math.prod(size[:2]) / PIXELS_AHEAD

    def read(self, warn: bool = False) -> Image:
        if getattr(self.content, "deep", False):  # A dataset's image, which the model must see on its own scale.
            return as_rgb(self.content.decode(), self.pixel_range)
        if hasattr(self.content, "read"):
            return read_image(self.content.read())
        if self.content is not None or not self.media:
            return read_image(self.content, self.pixel_range, warn)
        if self.live or self.frame is None:
            raise UserError("A stream keeps no pixels once it has moved on. Plot in the loop, or pass the image.")
        return next(islice(frames_of(self.media), self.frame, None)).read()

    def release(self) -> None:
        """Lets go of the pixels, so that the results of a long stream can all be kept."""
        if not (isinstance(self.content, str | os.PathLike) or hasattr(self.content, "read")):
            self.content, self.media = None, self.media or Media(self.name or "", Path())


def frames_of(media: Media) -> Iterator[Picture]:
    from ssod_jax.io.video import Camera, Video

    if isinstance(media.live, int):
        video: Camera | Video = Camera(media.live)
    else:
        video = Video(media.name, media.live)
    with video:
        for number, (image, time) in enumerate(video):
            yield Picture(image, None, media, number, time, video.rate)


def pictures_in(
    files: Iterable[Media], pixel_range: PixelRange | None, on_error: Callable[[UserError], None] | None = None
) -> Iterator[Picture]:
    """With `on_error`, a video that cannot be read to its end does not stop the files after it."""
    for media in files:
        try:
            yield from frames_of(media) if media.is_video else [Picture(media.name, pixel_range, media)]
        except UserError as error:
            if not on_error:
                raise
            on_error(error)
