"""What concerns the whole process rather than one run: its settings, and how it ends.

The `ssod` command owns its process. The library is a guest, and changes none of this unless it is asked to.
"""

import os
import signal
import socket
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
GRACE_SECONDS = 45.0
"""How long after SIGTERM a run may take to save. Whatever holds it up for longer is taken to be stuck."""
STOPPED = 130

_owned = threading.Event()


def configure_process() -> None:
    """Lets this package set the whole process up as the `ssod` command does. Call it before anything else.

    Compiled code is then cached on disk, glibc keeps freed memory for the next step, OpenCV's own threads are off once
    training starts, and Pillow's warnings about large images and bad EXIF data are hidden. No result changes.
    """
    _owned.set()
    # The image reader has its own limit on pixels, and counts bad EXIF data as none.
    warnings.filterwarnings("ignore", message=".*(EXIF data|Truncated File Read|decompression bomb)", module="PIL")


def owns_process() -> bool:
    return _owned.is_set()


def _end_now(status: int, message: str = "") -> None:
    """Needs nothing of the main thread, and waits for no other."""
    if message:  # On a thread, since standard error may be the very thing that is stuck.
        writer = threading.Thread(target=os.write, args=(2, f"ssod: {message}\n".encode()), daemon=True)
        writer.start()
        writer.join(1)
    os._exit(status)


def end_within(seconds: float, status: int) -> None:
    """For a process whose work is over. Python would wait for ever on a library's stuck thread, or on another host."""
    timer = threading.Timer(seconds, _end_now, [status])
    timer.daemon = True
    timer.start()


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Within the block, SIGTERM and Ctrl-C set the event rather than interrupt. A second Ctrl-C does interrupt, and
    the process ends if the block outlasts SIGTERM by `GRACE_SECONDS`."""
    requested = threading.Event()

    def on_signal(number: int, _: object) -> None:
        if not requested.is_set():
            requested.set()
        elif number == signal.SIGINT:
            raise KeyboardInterrupt

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # Python runs handlers on the main thread, which may be stuck in C. But it writes to this socket at once.
            sender, receiver = socket.socketpair()
            threading.Thread(target=_enforce_sigterm, args=(receiver,), daemon=True).start()
            stack.enter_context(sender).setblocking(False)
            stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(sender.fileno()))
            for number in STOP_SIGNALS:
                stack.callback(signal.signal, number, signal.signal(number, on_signal) or signal.SIG_DFL)
        yield requested


def _enforce_sigterm(signals: socket.socket) -> None:
    """Each byte is a signal's number. Returns when the other end is closed."""
    deadline = None
    with signals, suppress(TimeoutError):
        while numbers := signals.recv(64):
            if deadline is None and signal.SIGTERM in numbers:
                deadline = time.monotonic() + GRACE_SECONDS
            if deadline:
                signals.settimeout(max(deadline - time.monotonic(), 1e-3))
        return
    _end_now(STOPPED, f"Still busy {GRACE_SECONDS:g} s after SIGTERM. Repeat the command to go on from the last save.")
