"""`ssod inspect`."""

from __future__ import annotations

import argparse
import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ssod_jax.cli.options import accept_overrides, overrides
from ssod_jax.errors import UserError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from ssod_jax.data.dataset import Dataset
    from ssod_jax.data.findings import Findings

log = logging.getLogger(__name__)

DEFAULT_PRESETS = {"detection": "ssod_small", "recognition": "a3net"}
PERCENTILES = (0, 5, 25, 50, 75, 95, 100)
COUNT_ROWS = {
    "images": "images",
    "empty_images": "  without objects",
    "objects": "objects",
    "difficult": "  difficult",
    "crowds": "  crowds",
    "most_objects": "  most in one image",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", help="a preset or a Python file (default: ssod_small, or a3net for recognition)")
    parser.add_argument("--sheet", type=Path, help="where to write the contact sheet (default: in the user's cache)")
    parser.add_argument("--json", action="store_true", help="print everything as JSON")
    accept_overrides(parser)


def run(args: argparse.Namespace) -> None:
    from ssod_jax.config.overrides import load_config, override
    from ssod_jax.data.inspection import overview
    from ssod_jax.data.sources import examine
    from ssod_jax.io.files import cache_folder

    # The default config depends on the data, so only the keys about the data are applied until it is open.
    data_keys = {key: value for key, value in overrides(args).items() if key.startswith("data.")}
    config = override(load_config(args.config or DEFAULT_PRESETS["detection"]), data_keys)
    data = config.data
    dataset, findings = examine(data.source, classes=data.classes, masks=data.masks, train_split=data.train_split)
    config = config if args.config else load_config(DEFAULT_PRESETS[dataset.task])
    config = override(config, overrides(args) | {"data.task": dataset.task})
    if args.sheet:
        _check_sheet(args.sheet, config, dataset)
    training = None
    if data.train_split == "train" and not dataset.has_split("train"):
        log.info("There is no split 'train'. Set --config.data.train_split to see samples of another.")
    else:
        with findings.collecting():
            training = _training(config, dataset, args.sheet or cache_folder() / "contact_sheet.png")
    report = overview(dataset, findings) | {"training": training}
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        _show(report, findings)
    findings.raise_problems()


def _check_sheet(sheet: Path, config: ConfigDict, dataset: Dataset) -> None:
    from ssod_jax.data.sources import source_paths
    from ssod_jax.io.files import check_apart

    if sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise UserError(f"--sheet needs a file name that ends in .jpg or .png, not {sheet}.")
    examples = {example for part in (*dataset.splits.values(), *dataset.lists.values()) for example in part}
    files = [part for example in examples for part in (example.image, getattr(example.mask, "source", None))]
    inputs = [Path(file.path) for file in files if file and hasattr(file, "path")]
    holding = {path.parent for path in inputs}
    named = source_paths(config.data.source) + source_paths(config.data.masks)
    # A label file's folder is the dataset's own if the images lie below it.
    roots = [path.parent for path in named if path.is_file() and any(f.is_relative_to(path.parent) for f in holding)]
    check_apart(f"--sheet={sheet}", [sheet.parent, sheet.resolve().parent], [*named, *roots, *holding], inputs)


def _training(config: ConfigDict, dataset: Dataset, sheet: Path) -> dict[str, Any]:
    """What this config would make of the data."""
    import numpy as np
    import PIL.Image

    from ssod_jax.data.inspection import contact_sheet
    from ssod_jax.data.sizes import ObjectSizes
    from ssod_jax.detectors.auto import resolve
    from ssod_jax.io.images import write_image
    from ssod_jax.runs.run import configured_splits, detector_for

    config = resolve(config, dataset.classes, configured_splits(config, dataset)[0])
    train, val = configured_splits(config, dataset)  # Now with the pixel range that was chosen.
    detector = detector_for(config, dataset)
    objects = ObjectSizes(train, dataset.classes, detector.spec, detector.matchable)
    sheet.parent.mkdir(parents=True, exist_ok=True)
    pixels = contact_sheet(detector.sampler(train, augment=True), dataset.classes, config.seed)
    write_image(sheet, PIL.Image.fromarray(pixels))
    return {
        "train_images": len(train),
        "val_images": len(val or ()),
        "input_size": None if detector.spec.object_sizes else config.data.image_size,
        "object_sizes": {f"p{share}": round(float(np.percentile(objects.sides, share)), 1) for share in PERCENTILES},
        "matchable_share": float(objects.matchable.mean()),
        "class_sizes": {name: sizes._asdict() for name, sizes in objects.by_class.items()},
        "warnings": objects.warnings(),
        "contact_sheet": str(sheet),
    }


def _show(report: dict[str, Any], findings: Findings) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    print(*findings.account(), sep="\n", end="\n\n")
    splits = report["splits"]
    headings = [name if counts["labelled"] else f"{name} (no labels)" for name, counts in splits.items()]
    table = Table("", *(Column(heading, justify="right") for heading in headings), box=None, header_style="bold")
    for key, title in COUNT_ROWS.items():
        table.add_row(title, *(f"{counts[key]:,}" for counts in splits.values()))
    table.add_row("true masks", *(f"{counts['mask_share']:.0%}" for counts in splits.values()))
    table.add_row()
    for name in report["classes"]:
        table.add_row(name, *(f"{counts['by_class'][name]:,}" for counts in splits.values()))
    Console(markup=False, emoji=False, highlight=False).print(table, "")

    if report["lists"]:
        print("Other lists:", ", ".join(f"{name} ({images:,})" for name, images in report["lists"].items()))
    if training := report["training"]:
        _show_training(training)
    if groups := report["duplicates"]:
        print(f"Groups of identical images: {len(groups):,}, such as", " = ".join(m["image"] for m in groups[0][:2]))
    doubts = [*findings.summary(), *(training["warnings"] if training else ())]
    verdict = "No errors, but see the notes above." if doubts or report["duplicates"] else "No problems found."
    print(*doubts, *(() if report["problems"] else [verdict]), sep="\n")


def _show_training(training: dict[str, Any]) -> None:
    from ssod_jax.data.sizes import ClassSizes, size_table

    print(f"Training would use {training['train_images']:,} images, and validate on {training['val_images']:,}.")
    print(size_table({name: ClassSizes(**sizes) for name, sizes in training["class_sizes"].items()}))
    print(f"The model can match {training['matchable_share']:.1%} of the objects.")
    print(f"Augmented samples: {training['contact_sheet']}")
