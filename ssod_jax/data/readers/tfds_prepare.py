"""The only code that imports TFDS, and with it TensorFlow. `tfds.py` runs it as a process of its own.

    python -m ssod_jax.data.readers.tfds_prepare prepare NAME DATA_DIR
    python -m ssod_jax.data.readers.tfds_prepare index FOLDER INDEX_FILE

On failure, the last line of standard output says why.
"""

import importlib.util
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import msgspec
import numpy as np

from ssod_jax.data.dataset import canonical_split
from ssod_jax.data.listing import CONTINUOUS, ONE_BASED_INCLUSIVE
from ssod_jax.data.probing import stamp_of
from ssod_jax.data.readers.tfds import ARCHIVES_FILE, Index, Record, is_tfrecord, open_shard
from ssod_jax.data.readers.tree import image_stem
from ssod_jax.errors import UserError
from ssod_jax.io.files import write_atomically
from ssod_jax.io.images import read_header

DECIMALS = 3
"""Boxes are stored as float32 fractions. Rounding the pixels to this many places gives back what the files said."""


def _import_tfds() -> Any:
    if not importlib.util.find_spec("tensorflow_datasets"):
        raise UserError("it needs an extra. In the source folder, run: pip install '.[tfds]'")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    import tensorflow_datasets as tfds

    # Otherwise TFDS asks Google Cloud for ready-made copies, which are never in ArrayRecord form.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    return tfds


def prepare(name: str, data_dir: str) -> None:
    """Downloads the archives, unless SSOD_TFDS_UNPACKED names a folder where they already lie unpacked."""
    if not importlib.util.find_spec("tensorflow"):
        raise UserError("preparing needs TensorFlow, once. In the source folder, run: pip install '.[tfds-prepare]'")
    tfds = _import_tfds()
    from tree import flatten, map_structure

    unpacked, download = os.environ.get("SSOD_TFDS_UNPACKED"), tfds.download.DownloadManager.download_and_extract
    archives: set[str] = set()

    def fetch(manager: Any, urls: Any) -> Any:
        paths = map_structure(lambda _: Path(unpacked).absolute(), urls) if unpacked else download(manager, urls)
        archives.update(map(str, flatten(paths)))
        return paths

    builder = tfds.builder(name, data_dir=data_dir, file_format="array_record")
    with mock.patch.object(tfds.download.DownloadManager, "download_and_extract", fetch):
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    write_atomically(Path(builder.data_dir) / ARCHIVES_FILE, msgspec.json.encode(sorted(archives)))


def index(folder: str, index_file: str) -> None:
    info = _import_tfds().builder_from_directory(folder).info
    if getattr(info.file_format, "value", "tfrecord") not in ("array_record", "tfrecord"):
        raise UserError("it is in neither ArrayRecord nor TFRecord files. Set TFDS_DATA_DIR to prepare it anew.")
    features = info.features
    objects = features["objects"] if "objects" in features else None
    holder = features if objects is None else objects.feature
    if "image" not in features or "label" not in holder or (objects is not None and "bbox" not in holder):
        raise UserError("it needs the feature `image`, and either `label`, or `objects` with `bbox` and `label`.")
    splits = {
        canonical_split(name): sorted(_records(canonical_split(name), split.filepaths), key=lambda record: record.id)
        for name, split in info.splits.items()
    }
    convention = ONE_BASED_INCLUSIVE if info.name == "voc" else CONTINUOUS
    task = "recognition" if objects is None else "detection"
    content = Index(info.name, task, holder["label"].names, convention, splits)  # type: ignore[arg-type]
    write_atomically(Path(index_file), msgspec.msgpack.encode(content))


def _raw_records(shard: str) -> Iterator[tuple[int, bytes]]:
    if not is_tfrecord(shard):
        reader = open_shard(shard, 0)
        yield from ((position, reader.read([position])[0]) for position in range(reader.num_records()))
        return
    # Only TensorFlow reads these. Each record is its length, a checksum, its bytes and another checksum.
    with Path(shard).open("rb") as file:
        while header := file.read(12):
            yield file.tell(), file.read(int.from_bytes(header[:8], "little"))
            file.read(4)


def _records(split: str, shards: list[Any]) -> Iterator[Record]:
    from tensorflow_datasets.proto import tf_example_pb2

    count = 0
    for shard in shards:
        for position, raw in _raw_records(str(shard)):
            fields = {
                key: list(getattr(feature, kind).value)
                for key, feature in tf_example_pb2.Example.FromString(raw).features.feature.items()
                if (kind := feature.WhichOneof("kind"))
            }
            yield _record(fields, raw, f"{split}_{count:06}", shard.name, position)
            count += 1


def _record(fields: dict[str, list], raw: bytes, default_id: str, shard: str, position: int) -> Record:
    (image,), names = fields["image"], fields.get("image/filename")
    name = image_stem(names[0].decode()) if names else default_id
    start, header = raw.index(image), read_header(io.BytesIO(image), name)
    width, height = header.stored_size
    if "objects/bbox" in fields:
        labels, fractions = fields.get("objects/label", []), np.reshape(fields["objects/bbox"], (-1, 4))
    else:  # An unlabelled image has the label -1.
        labels = [label for label in fields.get("label", []) if label >= 0]
        fractions = np.tile([0.0, 0.0, 1.0, 1.0], (len(labels), 1))
    boxes = (fractions[:, [1, 0, 3, 2]] * [width, height, width, height]).round(DECIMALS)
    return Record(
        *(name, shard, position, (start, start + len(image)), stamp_of(image), (width, height), labels, boxes.tolist()),
        difficult=list(map(bool, fields.get("objects/is_difficult", ()))),
        crowd=list(map(bool, fields.get("objects/is_crowd", ()))),
        areas=fields.get("objects/area", []),
        coco_id=next((value for value in fields.get("image/id", ()) if isinstance(value, int)), None),
        deep=header.deep,
    )


if __name__ == "__main__":
    try:
        {"prepare": prepare, "index": index}[sys.argv[1]](*sys.argv[2:])
    except Exception as error:  # TFDS raises many kinds, and the parent shows each as one line.
        print("\n" + " ".join(str(error).split())[:500])
        sys.exit(1)
