"""CreateML JSON: a list of images, each with boxes given by their centres. There is a file for each split or image."""

import re
from collections.abc import Sequence

import msgspec

from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Entry, Labels
from ssod_jax.data.readers.coco import read_json
from ssod_jax.data.readers.paths import stem_of
from ssod_jax.data.readers.text import class_name, contains, read_head
from ssod_jax.data.readers.tree import Tree

LIST_OF_OBJECTS = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*\{")


class Coordinates(msgspec.Struct, gc=False):
    x: float
    y: float
    width: float
    height: float
    rotation: float = 0

    @property
    def box(self) -> tuple[float, ...]:
        return self.x - self.width / 2, self.y - self.height / 2, self.x + self.width / 2, self.y + self.height / 2


class Region(msgspec.Struct, gc=False):
    label: str | int
    coordinates: Coordinates
    rotation: float = 0


class LabelledImage(msgspec.Struct):
    """Apple's own documents spell the keys in both ways."""

    image: str = ""
    imagefilename: str = ""
    image_filename: str = msgspec.field(name="imageFilename", default="")
    annotations: list[Region] = []
    annotation: list[Region] = []


def find(tree: Tree) -> list[str]:
    files = [path for path in tree.labels(".json") if LIST_OF_OBJECTS.match(read_head(path))]
    files = [path for path in files if contains(path, b'"image', b'"annotation')]
    if not any(contains(path, b'"coordinates"') for path in files):
        return []
    return sorted({*files, *(path for path in tree.labels(".json") if "createml" in stem_of(path).lower())})


def read(tree: Tree, files: Sequence[str], findings: Findings) -> Labels:
    single = {path: tree.split_of(path) for path in files if tree.has_image(path)}
    entries = []
    for path, split in (single | tree.splits_of_tables([p for p in files if p not in single], findings)).items():
        with findings.collecting():
            items = read_json(path, list[LabelledImage])
            for item in items:
                with findings.collecting():
                    written = item.image or item.imagefilename or item.image_filename
                    image = tree.find_image(stem_of(path) if path in single and len(items) == 1 else written, path)
                    objects = item.annotations or item.annotation
                    names = [class_name(str(one.label)) for one in objects]
                    entry = Entry(stem_of(image), image, path, names, [one.coordinates.box for one in objects])
                    rotations = [one.rotation or one.coordinates.rotation for one in objects]
                    entry.split, entry.rotations = split, rotations if any(rotations) else None
                    entries.append(entry)
    return Labels(entries, split_source="the names of the label files and their folders")
