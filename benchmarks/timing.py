"""One way to time a network, for JAX and PyTorch alike."""

import time
from collections.abc import Callable

SECONDS = 2.0


def images_per_second(work: Callable[[], object], wait: Callable[[], object], images: int) -> float:
    """`work` may return before the device has done it; `wait` returns when it has. The first calls are not counted."""
    for _ in range(2):
        started = time.perf_counter()
        work()
        wait()
    calls = max(2, round(SECONDS / (time.perf_counter() - started)))
    started = time.perf_counter()
    for _ in range(calls):
        work()
    wait()
    return round(calls * images / (time.perf_counter() - started), 2)
