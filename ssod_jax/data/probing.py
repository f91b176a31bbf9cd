"""Checks image files without decoding them: the header, whether the file is whole, and a stamp of its content."""

import hashlib
import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from ssod_jax.errors import UserError
from ssod_jax.io.images import JPEG_END, Header, ImageFile, opened, read_header
from ssod_jax.types import Example

STAMPED_BYTES = 4096
"""A stamp covers the file's length, and this much at each end. Saving a compressed image anew changes those."""
END_MARKERS = {"JPEG": JPEG_END, "MPO": JPEG_END, "PNG": b"IEND"}
CHUNK = 256
THREADS = 16


class Probe(NamedTuple):
    header: Header
    stamp: bytes
    short: bool
    """Whether it is a JPEG that decodes though its last bytes are missing."""


def stamp_of(*parts: bytes) -> bytes:
    return hashlib.sha1(b"".join(parts), usedforsecurity=False).digest()[:12]


def probe(path: str) -> Probe:
    with opened(path) as file:
        length = os.fstat(file.fileno()).st_size
        head, header = file.read(STAMPED_BYTES), read_header(file, path)
        past_header = file.tell()  # And so past any thumbnail, which has an end marker of its own.
        file.seek(max(length - STAMPED_BYTES, 0))
        tail, marker = file.read(), END_MARKERS.get(header.format, b"")
        file.seek(past_header)
        ends = marker in tail[-8:] or marker in file.read()  # Some cameras append data after the image.
    if not ends or length < header.least_bytes:
        ImageFile(path).decode()  # The decoder has the last word.
    return Probe(header, stamp_of(length.to_bytes(8), head, tail), short=not ends and marker == JPEG_END)


def _probe_or_problem(path: str) -> Probe | str:
    try:
        return probe(path)
    except UserError as error:
        return str(error)


def _request_ends(path: str) -> None:
    """Has the system start reading what a probe will want. A disk serves many such requests as quickly as one."""
    with suppress(OSError):  # The probe will name the fault.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            for start in (0, max(os.fstat(descriptor).st_size - STAMPED_BYTES, 0)):
                os.posix_fadvise(descriptor, start, 2 * STAMPED_BYTES, os.POSIX_FADV_WILLNEED)
        finally:
            os.close(descriptor)


def probe_all(paths: Sequence[str]) -> list[Probe | str]:
    """A probe or a problem for each path. Threads hide a slow disk but slow a quick one, so they run only on waits."""
    results: list[Probe | str] = []
    waiting = False
    with ThreadPoolExecutor(THREADS) as pool:
        for start in range(0, len(paths), CHUNK):
            chunk, wall, busy = paths[start : start + CHUNK], time.perf_counter(), time.process_time()
            if hasattr(os, "posix_fadvise") and not waiting:
                for path in chunk:
                    _request_ends(path)
            results += (pool.map if waiting else map)(_probe_or_problem, chunk)
            waiting = time.perf_counter() - wall > 3 * (time.process_time() - busy)
    return results


def duplicates(splits: Mapping[str, Sequence[Example]]) -> list[list[tuple[str, Example]]]:
    """Groups of identical images, each with its split. Only files whose stamps collide are read."""
    by_stamp = defaultdict(list)
    for split, examples in splits.items():
        for example in examples:
            by_stamp[getattr(example.image, "stamp", b"")].append((split, example))
    by_stamp.pop(b"", None)
    groups = [group for group in by_stamp.values() if len(group) > 1]
    # Uncompressed images with plain borders share a stamp. Their middles part them without reading them whole.
    for digest in (_middle, _digest):
        parts = defaultdict(list)
        for number, group in enumerate(groups):
            for split, example in group:
                image = example.image  # The stamp of anything but a file covers all of it.
                parts[number, digest(image.name) if isinstance(image, ImageFile) else b""].append((split, example))
        groups = [group for group in parts.values() if len(group) > 1]
    return groups


def _middle(path: str) -> bytes:
    with opened(path) as file:
        file.seek(os.fstat(file.fileno()).st_size // 2)
        return stamp_of(file.read(STAMPED_BYTES))


def _digest(path: str) -> bytes:
    with opened(path) as file:
        return stamp_of(file.read())
