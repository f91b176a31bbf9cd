"""Writing files so that a reader, a full disk or a stop never leaves half of one."""

import os
import signal
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ssod_jax.errors import UserError


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Within the block SIGTERM unwinds the stack, as Ctrl-C does, unless the program has a handler of its own."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def stop(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is stop:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which becomes `path` if the block ends well, and is removed otherwise."""
    partial = path.with_name(f".{os.getpid()}-{os.urandom(4).hex()}.partial")
    with stopping_cleanly():
        try:
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError as error:
            if error.errno and error.filename in (None, str(partial)):
                raise OSError(error.errno, error.strerror, str(path)) from error
            raise
        finally:
            partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def check_apart(option: str, written: Iterable[Path], searched: Iterable[Path], inputs: Sequence[Path]) -> None:
    """Refuses folders to write in that lie in one that is searched, or hold an input, whatever links lead there."""
    trees = {folder.resolve() for folder in searched}
    holding = {folder.resolve() for folder in {path.parent for path in inputs}}
    holding |= {path.resolve().parent for path in inputs if path.is_symlink()}
    for folder in {folder.resolve() for folder in set(written)}:
        if folder in holding or not trees.isdisjoint([folder, *folder.parents]):
            raise UserError(f"{option} would write among the inputs, in {folder}. Choose a place apart from them.")


def cache_folder() -> Path:
    """Where derived files go, since a dataset's own folder is never written to."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "ssod-jax"
