"""TensorFlow Datasets, read from ArrayRecord or TFRecord files with neither TensorFlow nor TFDS in this process.

`tfds_prepare.py` runs once, in a process of its own. It leaves an index of the labels, and of where in each record
the encoded image lies.
"""

import hashlib
import importlib.util
import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Entry, Listing, in_natural_order
from ssod_jax.data.readers.extra_masks import attach_masks
from ssod_jax.errors import UserError
from ssod_jax.io.files import cache_folder
from ssod_jax.io.images import as_rgb, decode
from ssod_jax.types import Image, PixelRange, Task

log = logging.getLogger(__name__)

INFO_FILE = "dataset_info.json"
ARCHIVES_FILE = "ssod_archives.json"
"""The unpacked archives that a dataset was prepared from, which hold its masks."""
INDEX_VERSION = 2
COCO_IDS = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
"""TFDS numbers COCO's 80 categories from 0. These are their own ids."""


class Record(msgspec.Struct, array_like=True, gc=False):
    id: str
    shard: str
    position: int
    """The record's number in an ArrayRecord file, or its first byte in a TFRecord file."""
    span: tuple[int, int]
    """Of the encoded image, within the record."""
    stamp: bytes
    size: tuple[int, int]
    labels: list[int]
    boxes: list[tuple[float, float, float, float]]
    """In pixels, as the source's files gave them."""
    difficult: list[bool] = []
    crowd: list[bool] = []
    areas: list[float] = []
    coco_id: int | None = None
    deep: bool = False


class Index(msgspec.Struct):
    name: str
    task: Task
    classes: list[str]
    convention: tuple[int, int]
    splits: dict[str, list[Record]]


@lru_cache(maxsize=256)
def open_shard(path: str, version: int) -> Any:
    """`version` keeps a shard that was written anew from being served stale."""
    from array_record.python.array_record_module import ArrayRecordReader

    return ArrayRecordReader(path, options="readahead_buffer_size:0,max_parallelism:0")


@dataclass(frozen=True, slots=True)
class RecordImage:
    name: str
    shard: str
    version: int
    position: int
    span: tuple[int, int]
    stamp: bytes
    deep: bool
    pixel_range: PixelRange | None = None

    def read(self) -> Image:
        return as_rgb(self.decode(), self.pixel_range)

    def decode(self) -> np.ndarray:
        try:
            record = self._record()
        except (OSError, RuntimeError, IndexError, ValueError) as error:
            raise UserError(f"Cannot read {self.name} from {self.shard}: {error}") from None
        # The boxes are fractions of the image as stored, since TensorFlow ignores EXIF.
        return decode(record[slice(*self.span)], self.name, turn=False)

    def _record(self) -> bytes:
        if not is_tfrecord(self.shard):
            return open_shard(self.shard, self.version).read([self.position])[0]
        with Path(self.shard).open("rb") as file:
            file.seek(self.position)
            return file.read(self.span[1])


def is_tfrecord(shard: str) -> bool:
    """TFDS's default format, in which users' own copies usually are."""
    return ".tfrecord" in shard.rpartition(os.sep)[2]


def is_prepared(folder: Path) -> bool:
    return os.path.isfile(folder / INFO_FILE) and os.path.isfile(folder / "features.json")  # noqa: PTH113


def data_dir() -> Path:
    return Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser().absolute()


def prepared_folder(name: str) -> Path | None:
    """The newest version on disk. Without a config, a name must have only one."""
    if Path(name).is_absolute():
        return Path(name) if is_prepared(Path(name)) else None
    name, _, version = name.partition(":")
    pattern = f"{version or '[0-9]*.*.*'}/{INFO_FILE}"
    found = list((data_dir() / name).glob(pattern)) or list((data_dir() / name).glob(f"*/{pattern}"))
    if len(configs := sorted({path.parent.parent.name for path in found})) > 1:
        raise UserError(f"Name one of {', '.join(f'tfds:{name}/{config}' for config in configs)}.")
    return Path(in_natural_order(map(str, found))[-1]).parent if found else None


def _run(python: str, *arguments: str) -> None:
    command = [python, "-m", f"{__package__}.tfds_prepare", *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        reason = result.stdout.strip().rpartition("\n")[2] or f"it exited with status {result.returncode}"
        raise UserError(f"Could not {arguments[0]} tfds:{arguments[1]}: {reason}")


def _index(folder: Path) -> Index:
    """Kept in the user's cache, under a key that changes whenever the prepared files do."""
    files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(folder.iterdir())]
    key = hashlib.sha256(repr((INDEX_VERSION, files)).encode()).hexdigest()[:32]
    path = cache_folder() / "tfds" / f"{key}.msgpack"
    if not path.exists():
        log.info("Indexing %s. This happens once.", folder)
        path.parent.mkdir(parents=True, exist_ok=True)
        _run(sys.executable, "index", str(folder), str(path))
    return msgspec.msgpack.decode(path.read_bytes(), type=Index)


def read_tfds(name: str, findings: Findings) -> Listing:
    """`name` is as TFDS takes it, such as `voc/2012`, or the folder of a prepared version."""
    if not importlib.util.find_spec("array_record"):
        raise UserError("Reading TFDS needs an extra. In the source folder, run: pip install '.[tfds]'")
    if not (folder := prepared_folder(name)):
        log.info("Preparing %s in %s. This happens once.", name, data_dir())
        # With TensorFlow in an environment of its own, this one can do without.
        _run(os.environ.get("SSOD_TFDS_PYTHON") or sys.executable, "prepare", name, str(data_dir()))
    if not (folder := folder or prepared_folder(name)):
        raise UserError(f"TFDS did not leave {name} in {data_dir()}.")
    index, version = _index(folder), (folder / INFO_FILE).stat().st_mtime_ns
    listing = Listing({}, index.classes, task=index.task)
    for split, records in index.splits.items():
        origin = str(folder) if any(record.labels for record in records) else None
        if index.name == "voc" and split == "test" and not all(record.labels for record in records):
            origin = None  # VOC2012 test has labels for some images, but only of people, for another task.
        listing.splits[split] = [
            _entry(record, index, f"{folder}{os.sep}", split, version, origin) for record in records
        ]
        if index.name == "coco" and len(index.classes) == len(COCO_IDS):
            listing.category_ids[split] = dict(zip(index.classes, COCO_IDS, strict=True))
    for place in _mask_places(folder, index.name):
        attach_masks(listing.entries(), place, listing, findings)
    return listing


def _entry(record: Record, index: Index, folder: str, split: str, version: int, origin: str | None) -> Entry:
    name, shard = f"{folder}{split}{os.sep}{record.id}", folder + record.shard
    image = RecordImage(name, shard, version, record.position, record.span, record.stamp, record.deep)
    names, boxes = ([index.classes[label] for label in record.labels], record.boxes) if origin else ([], [])
    entry = Entry(record.id, image, origin, names, boxes, record.size, index.convention, coco_id=record.coco_id)
    if origin:
        entry.difficult, entry.crowd, entry.areas = record.difficult, record.crowd, record.areas
    return entry


def _mask_places(folder: Path, name: str) -> list[Path]:
    """TFDS keeps no masks, so they come from the archives that it unpacked."""
    year = folder.parent.name[:4]
    pattern = {"voc": f"VOCdevkit/VOC{year}/SegmentationClass", "coco": f"annotations/instances_*{year}.json"}.get(name)
    if (folder / ARCHIVES_FILE).exists():
        archives = [Path(path) for path in msgspec.json.decode((folder / ARCHIVES_FILE).read_bytes(), type=list[str])]
    else:
        archives = list((data_dir() / "downloads" / "extracted").glob("*"))
    return sorted({place for archive in archives for place in archive.glob(pattern)}) if pattern else []
