"""`ssod predict`."""

from __future__ import annotations

import argparse
import json
import logging
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import ssod_jax
from ssod_jax.cli.options import MODEL_HELP, accept_settings, settings
from ssod_jax.errors import UserError

if TYPE_CHECKING:
    from ssod_jax.inference.annotate import Drawings
    from ssod_jax.inference.detections import Detections
    from ssod_jax.inference.prelabels import Prelabels
    from ssod_jax.io.media import Media

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("sources", metavar="SOURCE", nargs="+", help="images, folders, videos, a camera's number or a stream's address")
    add("--out", type=Path, metavar="DIR", help="save the images and videos here, with boxes drawn")
    add("--labels", choices=("yolo", "coco", "voc", "labelme"), help="save a model-labelled dataset in --out instead")
    add("--masks", action="store_true", help="draw the segmentation too, and save each image's mask")
    add("--line-width", type=int, metavar="N", help="of the boxes, in pixels (default: by the image's size)")
    add("--hide-labels", action="store_true", help="draw the boxes without names and scores")
    accept_settings(parser)
    add("--json", action="store_true", help="print every detection as JSON")


def print_json(results: Iterable[Detections]) -> None:
    """Row by row, so that a long video takes no memory. The list is closed whatever happens."""
    separator = ""
    sys.stdout.write("[")
    try:
        for found in results:
            for row in found.rows():
                sys.stdout.write(separator + json.dumps(row))
                separator = ",\n "
            sys.stdout.flush()
    finally:
        sys.stdout.write("]\n")


def print_counts(results: Iterable[Detections]) -> None:
    for found in results:
        counts = ", ".join(f"{count} {name}" for name, count in Counter(found.distinct().names).most_common())
        frame = "" if found.frame is None else f" frame {found.frame}"
        print(f"{found.source}{frame}: {counts or 'nothing'}", flush=True)


def _check(args: argparse.Namespace) -> None:
    if (args.masks or args.labels) and not args.out:
        raise UserError(f"--{'masks' if args.masks else 'labels'} needs --out=DIR to save them in.")
    if args.masks and args.labels:
        raise UserError("--labels saves boxes alone. Save the masks with another call.")
    if args.out and args.out.exists() and not args.out.is_dir():
        raise UserError(f"--out must be a folder, and {args.out} is a file.")
    if args.line_width is not None and args.line_width < 1:
        raise UserError("--line-width must be at least 1.")


def _saver(args: argparse.Namespace, files: Sequence[Media], threshold: float) -> Drawings | Prelabels:
    from ssod_jax.inference.annotate import Drawings
    from ssod_jax.inference.prelabels import Prelabels
    from ssod_jax.io.files import check_apart

    saver: Drawings | Prelabels
    if args.labels:
        made_by = f"ssod predict, with {Path(args.model).absolute().name} at a threshold of {threshold:.3g}"
        saver = Prelabels(args.out, files, args.labels, made_by)
    else:
        saver = Drawings(args.out, files, line_width=args.line_width, labels=not args.hide_labels)
    inputs = [Path(media.name) for media in files if media.live is None]
    check_apart(f"--out={args.out}", [args.out, *saver.folders], filter(Path.is_dir, map(Path, args.sources)), inputs)
    return saver


def run(args: argparse.Namespace) -> int:
    from ssod_jax.io.files import stopping_cleanly
    from ssod_jax.io.media import find_media, pictures_in

    _check(args)
    files = find_media(args.sources)
    predictor = ssod_jax.load(args.model, **settings(args))
    if args.labels and predictor.spec.task != "detection":
        raise UserError("--labels saves boxes, and this model names whole images.")
    saver = _saver(args, files, predictor.spec.threshold) if args.out else None
    unreadable, live = 0, False

    def report(error: UserError) -> None:
        nonlocal unreadable
        unreadable += 1
        log.error("ssod: %s", error)

    def results() -> Iterator[Detections]:
        nonlocal live
        pictures = pictures_in(files, predictor.spec.pixel_range, report)
        for found in predictor.detect(pictures, maps=args.masks and "mask", on_error=report):
            if args.masks and "mask" not in found.maps:
                raise UserError("--masks needs the run folder of a model that has a segmentation branch.")
            live = bool(found.picture and found.picture.live)
            if saver:
                saver.add(found)
            yield found

    with stopping_cleanly(), saver or nullcontext():
        try:
            (print_json if args.json else print_counts)(results())
        except KeyboardInterrupt, SystemExit:
            if not live:  # A camera has no other end, so what it gave is kept.
                raise
    if args.out and args.out.exists():
        log.info("Saved in %s", args.out)
    return 1 if unreadable else 0
