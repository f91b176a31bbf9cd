"""GTSRB: crops of signs, with tables named `GT-*.csv` beside them or one folder up."""

import re
from collections.abc import Sequence

from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Listing, names_used, recognition_entry
from ssod_jax.data.readers.table import read_rows
from ssod_jax.data.readers.tree import Tree, folder_of, image_stem, name_of, split_named
from ssod_jax.errors import UserError

COLUMNS = {"file": ("filename",), "class": ("classid",)}
TRACK_AND_FRAME = re.compile(r"(\d{5})_\d{5}")


def find(tree: Tree) -> list[str]:
    return [path for path in tree.labels(".csv") if name_of(path).startswith("GT-")]


def read(tree: Tree, files: Sequence[str], findings: Findings) -> Listing:
    images = {(folder_of(path), image_stem(path)): path for path in tree.all_images}
    placed = []
    for path in files:
        folder, split = folder_of(path), split_named(tree.relative(path))
        # One table in the test archive has no classes, and is passed over.
        for where, row in read_rows(path, COLUMNS, tuple(COLUMNS)) or ():
            stem = image_stem(row["file"])
            try:
                image = images.get((folder, stem)) or tree.find_image(row["file"], path)
            except UserError as error:
                findings.problems.append(str(error))
                continue
            if not row["class"]:
                findings.problems.append(f"{where}: the class is empty.")
                continue
            track = TRACK_AND_FRAME.fullmatch(stem)
            entry = recognition_entry(f"{row['class']}/{stem}" if track else stem, image, path, row["class"])
            # A track is 30 frames of one sign. Parting them would make validation a test of memory.
            entry.group = f"{row['class']}/{track[1]}" if track else None
            placed.append((split, entry))
    listing = tree.listing(placed, findings, names_used(entry for _, entry in placed))
    listing.task = "recognition"
    return listing
