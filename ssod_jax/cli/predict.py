"""`ssod predict`."""

from __future__ import annotations

import argparse
import itertools
import json
import logging
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import ssod_jax
from ssod_jax.cli.options import accept_settings, settings
from ssod_jax.errors import UserError

if TYPE_CHECKING:
    from ssod_jax.inference.annotate import Annotator
    from ssod_jax.io.media import Media
    from ssod_jax.types import Detections

    Result = tuple[Path, int | None, Detections]
    """A file, the frame's number if it is a video, and what was found."""

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder or an exported file")
    parser.add_argument("sources", metavar="SOURCE", type=Path, nargs="+", help="images, folders and videos")
    parser.add_argument("--out", type=Path, metavar="DIR", help="save the images and videos here, with boxes drawn")
    parser.add_argument("--masks", action="store_true", help="draw the segmentation too, and save each image's mask")
    accept_settings(parser)
    parser.add_argument("--json", action="store_true", help="print every detection as JSON")


def results(annotator: Annotator, files: Sequence[Media]) -> Iterator[Result]:
    from ssod_jax.io.media import is_video

    for videos, paths in itertools.groupby((media.path for media in files), key=is_video):
        if videos:
            for path in paths:
                yield from ((path, number, found) for number, found in enumerate(annotator.video(path)))
        else:
            yield from ((path, None, found) for path, found in annotator.images(paths))


def print_json(found_in: Iterable[Result]) -> None:
    """Row by row, so that a long video takes no memory. The list is closed whatever happens."""
    separator = ""
    sys.stdout.write("[")
    try:
        for path, frame, found in found_in:
            place = {"image": str(path)} | ({} if frame is None else {"frame": frame})
            for name, score, box in zip(found.names, found.scores.tolist(), found.boxes.tolist(), strict=True):
                row = place | {"label": name, "score": round(score, 7), "box": [round(edge, 3) for edge in box]}
                sys.stdout.write(separator + json.dumps(row))
                separator = ",\n "
    finally:
        sys.stdout.write("]\n")


def print_counts(found_in: Iterable[Result]) -> None:
    for path, frame, found in found_in:
        counts = ", ".join(f"{count} {name}" for name, count in Counter(found.names).most_common())
        print(f"{path}{'' if frame is None else f' frame {frame}'}: {counts or 'nothing'}")


def run(args: argparse.Namespace) -> int:
    from ssod_jax.inference.annotate import Annotator
    from ssod_jax.io.media import find_media, output_stems

    if args.masks and not args.out:
        raise UserError("--masks needs --out=DIR to save them in.")
    if args.out and args.out.exists() and not args.out.is_dir():
        raise UserError(f"--out must be a folder, and {args.out} is a file.")
    files = find_media(args.sources, args.out)
    stems = output_stems(files, args.out) if args.out else {}
    damaged = 0

    def report(error: Exception) -> None:
        nonlocal damaged
        damaged += 1
        log.error("ssod: %s", error)

    annotator = Annotator(ssod_jax.load(args.model, **settings(args)), args.threshold, args.masks, stems, report)
    (print_json if args.json else print_counts)(results(annotator, files))
    if args.out and args.out.exists():
        log.info("Saved in %s", args.out)
    return 1 if damaged else 0
