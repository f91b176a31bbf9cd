"""MNIST's IDX files, and those of the sets that copy its layout, compressed or not."""

import gzip
import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Entry, Labels, names_used, recognition_entry
from ssod_jax.data.probing import stamp_of
from ssod_jax.data.readers.paths import name_of, split_named
from ssod_jax.data.readers.text import MAX_TABLE_BYTES
from ssod_jax.data.readers.tree import Tree
from ssod_jax.errors import UserError
from ssod_jax.types import Image

IMAGES_FILE = re.compile(r"images([-.])idx3(-ubyte(\.gz)?)$")
UNSIGNED_BYTES = b"\0\0\x08"


def read_array(path: str, dimensions: int) -> np.ndarray:
    try:
        with gzip.open(path) if path.endswith(".gz") else Path(path).open("rb") as file:
            if file.read(4) != UNSIGNED_BYTES + bytes([dimensions]):
                raise ValueError("its header is wrong")
            shape = np.frombuffer(file.read(4 * dimensions), ">u4").tolist()
            if math.prod(shape) > MAX_TABLE_BYTES:
                raise ValueError(f"it is larger than {MAX_TABLE_BYTES // 2**30} GiB")
            return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise UserError(f"{path} cannot be read as an IDX file of bytes: {error}.") from None


@lru_cache(maxsize=4)
def _images(path: str, version: int) -> np.ndarray:
    """Each process unpacks a file once. `version` keeps an edited file from being served stale."""
    return read_array(path, 3)


@dataclass(frozen=True, slots=True)
class IdxImage:
    path: str
    version: int
    index: int
    stamp: bytes

    @property
    def name(self) -> str:
        return f"{self.path}#{self.index}"

    def read(self) -> Image:
        return cv2.cvtColor(_images(self.path, self.version)[self.index], cv2.COLOR_GRAY2RGB)


def find(tree: Tree) -> list[str]:
    files = filter(IMAGES_FILE.search, tree.labels(".gz", ".idx3-ubyte", ""))
    # A file that lies there both packed and unpacked is read once.
    return list({name_of(path).removesuffix(".gz").replace(".", "-"): path for path in files}.values())


def read(tree: Tree, files: Sequence[str], findings: Findings) -> Labels:
    splits: dict[str, list[Entry]] = {}
    for path in files:
        split = split_named(name_of(path).replace("t10k", "test")) or "train"
        if split in splits:
            raise UserError(f"{tree.root} has several IDX files for the split {split!r}. Keep one set to a folder.")
        labels_path, version = IMAGES_FILE.sub(r"labels\1idx1\2", path), Path(path).stat().st_mtime_ns
        images, labels = _images(path, version), read_array(labels_path, 1)
        if len(images) != len(labels):
            raise UserError(f"{path} has {len(images):,} images, but {labels_path} has {len(labels):,} labels.")
        size = images.shape[2], images.shape[1]
        splits[split] = [
            recognition_entry(
                f"{split}_{index:05}",
                IdxImage(path, version, index, stamp_of(pixels.tobytes())),
                path,
                str(label),
                size,
            )
            for index, (pixels, label) in enumerate(zip(images, labels.tolist(), strict=True))
        ]
        for entry in splits[split]:
            entry.split = split
    entries = [entry for part in splits.values() for entry in part]
    return Labels(entries, names_used(entries), "recognition", all_images_given=True)
