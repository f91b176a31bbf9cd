"""One module for each format. `find(tree)` gives its label files, and `read(tree, files, findings)` a listing."""

from pathlib import Path
from types import ModuleType

from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Listing
from ssod_jax.data.readers import class_folders, coco, gtsrb, idx, labelme, table, voc, yolo
from ssod_jax.data.readers.tree import Tree
from ssod_jax.errors import UserError

TIERS: tuple[dict[str, ModuleType], ...] = (
    {"voc": voc, "coco": coco, "yolo": yolo, "labelme": labelme},
    {"gtsrb": gtsrb, "idx": idx},
    {"csv": table},
    {"folders": class_folders},
)
"""The first tier that finds labels is used, since tables and folders of crops often lie around as by-products."""
FORMATS = {name: reader for tier in TIERS for name, reader in tier.items()}


def read_path(path: Path, format: str, findings: Findings) -> Listing:
    """`format` is empty unless the user has named one."""
    if not path.exists():
        raise UserError(f"There is no dataset at {path}.")
    if path.name == "Annotations" and (path.parent / "ImageSets").is_dir():
        path, format = path.parent, format or "voc"
    tree = Tree(path) if path.is_dir() else Tree(yolo.root_of(path), only=path)
    for tier in ({format: FORMATS[format]},) if format else TIERS:
        found = {name: files for name, reader in tier.items() if (files := reader.find(tree))}
        if len(found) > 1:
            choices = " or ".join(f"{name}:{path}" for name in found)
            raise UserError(f"{path} holds labels in several formats. Choose one with {choices}.")
        for name, files in found.items():
            return tier[name].read(tree, files, findings)
    if path.suffix.lower() == ".json":
        return coco.read(tree, [str(path)], findings)  # Its error says what the file lacks.
    raise UserError(
        f"Found no {format + ' ' if format else ''}labels in {path}. Known formats are VOC XML, COCO JSON, YOLO text, "
        "LabelMe JSON, a CSV with the columns filename, class, xmin, ymin, xmax and ymax, IDX files, and a folder for "
        "each class."
    )
