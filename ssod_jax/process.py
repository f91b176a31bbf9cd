"""What concerns the whole process rather than one run: its settings, and how it ends.

The `ssod` command owns its process. The library is a guest, and changes none of this unless it is asked to.
"""

import os
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
GRACE_SECONDS = 45.0
"""How long after SIGTERM a run may take to save. Whatever holds it up for longer is taken to be stuck."""
STARTING_GRACE_SECONDS = 15.0
STOPPED = 130

_owned = threading.Event()


def configure_process() -> None:
    """Lets this package set the whole process up as the `ssod` command does. Call it before anything else.

    Compiled code and predictors are then cached on disk, glibc keeps freed memory for the next step, OpenCV's own
    threads are off once training starts, and Pillow's warnings about large images and bad EXIF data are hidden. No
    result changes.
    """
    _owned.set()
    # The image reader has its own limit on pixels, and counts bad EXIF data as none.
    warnings.filterwarnings("ignore", message=".*(EXIF data|Truncated File Read|decompression bomb)", module="PIL")


def owns_process() -> bool:
    return _owned.is_set()


def in_job() -> bool:
    """Whether the environment makes this process one of several hosts."""
    return "JAX_NUM_PROCESSES" in os.environ or int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def _end_now(status: int, message: str = "") -> None:
    """Needs nothing of the main thread, and waits for no other."""
    if message:  # On a thread, since standard error may be the very thing that is stuck.
        writer = threading.Thread(target=os.write, args=(2, f"ssod: {message}\n".encode()), daemon=True)
        writer.start()
        writer.join(1)
    os._exit(status)


def end_within(seconds: float, status: int) -> None:
    """For a process whose work is over. Python would wait for ever on a library's stuck thread, or on another host."""
    with suppress(OSError):
        sys.stdout.flush()
    timer = threading.Timer(seconds, _end_now, [status])
    timer.daemon = True
    timer.start()


@contextmanager
def stop_requests(requested: threading.Event, starting: bool = False) -> Iterator[None]:
    """Within the block, SIGTERM and Ctrl-C set the event rather than interrupt. A second Ctrl-C does interrupt, and
    the process ends if the block outlasts SIGTERM by `GRACE_SECONDS`.

    A run that is `starting` has nothing to save, so it is interrupted unless it has other hosts to tell.
    """
    enforced: tuple[int, ...]
    grace, enforced = (STARTING_GRACE_SECONDS, STOP_SIGNALS) if starting else (GRACE_SECONDS, (signal.SIGTERM,))
    if not owns_process() and signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        enforced = ()  # The caller means to outlive SIGTERM.

    def on_signal(number: int, _: object) -> None:
        repeated = requested.is_set() and number == signal.SIGINT
        requested.set()
        if repeated or (starting and not in_job()):
            raise KeyboardInterrupt

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # Python runs handlers on the main thread, which may be stuck in C. But it writes to this socket at once.
            sender, receiver = socket.socketpair()
            threading.Thread(target=_enforce, args=(receiver, enforced, grace), daemon=True).start()
            stack.enter_context(sender).setblocking(False)
            stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(sender.fileno()))
            for number in STOP_SIGNALS:
                stack.callback(signal.signal, number, signal.signal(number, on_signal) or signal.SIG_DFL)
        yield


def _enforce(signals: socket.socket, enforced: tuple[int, ...], grace: float) -> None:
    """Each byte is a signal's number. Returns when the other end is closed."""
    deadline = None
    with signals, suppress(TimeoutError):
        while numbers := signals.recv(64):
            if deadline is None and set(enforced) & set(numbers):
                deadline = time.monotonic() + grace
            if deadline:
                signals.settimeout(max(deadline - time.monotonic(), 1e-3))
        return
    _end_now(STOPPED, "Stopped without saving. Repeat the command to go on from the last save.")
