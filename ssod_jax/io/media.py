"""Which files a list of sources names, and where the pictures made from them go."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ssod_jax.errors import UserError
from ssod_jax.io.images import IMAGE_SUFFIXES

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".flv")
DRAWN_IMAGE, DRAWN_VIDEO, MASK = ENDINGS = (".boxes.jpg", ".boxes.mp4", ".mask.png")


class Media(NamedTuple):
    path: Path
    within: Path
    """The path below the folder that was searched, or just the file's name."""


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _in_folder(folder: Path, out: Path | None) -> list[Media]:
    found = []
    for path in sorted(folder.rglob("*")):
        media = Media(path, path.relative_to(folder))
        hidden = any(part.startswith(".") for part in media.within.parts)
        ours = out is not None and path.name.endswith(ENDINGS) and path.resolve().is_relative_to(out.resolve())
        if (is_video(path) or path.suffix.lower() in IMAGE_SUFFIXES) and not (hidden or ours or path.is_dir()):
            found.append(media)
    if not found:
        raise UserError(f"No images or videos in {folder}.")
    return found


def find_media(sources: Iterable[Path], out: Path | None = None) -> list[Media]:
    """Each file once. Folders are searched to any depth, but for hidden files and earlier results in `out`."""
    found: dict[Path, Media] = {}
    for source in sources:
        if not source.exists():
            raise UserError(f"No image, folder or video at {source}.")
        for media in _in_folder(source, out) if source.is_dir() else [Media(source, Path(source.name))]:
            found.setdefault(media.path.absolute(), media)
    return list(found.values())


def output_stems(files: Sequence[Media], out: Path) -> dict[Path, str]:
    """For each input, a path in `out` that any of `ENDINGS` can follow without meeting an input or another output."""
    # Folded, since many file systems ignore case.
    taken = {str(media.path.resolve()).casefold() for media in files}
    stems, numbers = {}, defaultdict[str, Iterator[int]](lambda: itertools.count(1))
    for media in files:
        for number in numbers[plain := str(out / media.within.with_suffix(""))]:
            stem = plain + (f"-{number}" if number > 1 else "")
            names = {str(Path(stem + ending).resolve()).casefold() for ending in ENDINGS}
            if taken.isdisjoint(names):
                break
        taken |= names
        stems[media.path] = stem
    return stems
