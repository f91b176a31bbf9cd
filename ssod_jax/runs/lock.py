"""One process at a time in a folder. The operating system frees the lock if its holder is killed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ssod_jax.errors import UserError

LOCK_FILE = ".lock"


class Busy(UserError):
    """Another process holds the folder."""


@contextmanager
def hold(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK_FILE, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise Busy(f"Another process is working in {folder}.") from None
    try:
        yield
    finally:
        lock.release()
