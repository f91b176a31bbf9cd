"""Running the stages of a stream at the same time, in order and in constant memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def cpu_has(instructions: str) -> bool:
    """By Linux's name for them. Other systems count as lacking them, which costs only speed."""
    path = Path("/proc/cpuinfo")
    return path.exists() and instructions in path.read_text().partition("\n\n")[0].split()


def _weightless(_: object) -> float:
    return 0


def in_batches(items: Iterable[Item], size: int, weigh: Callable[[Item], float] = _weightless) -> Iterator[list[Item]]:
    """A batch also ends once it weighs 1. If `items` fails, what it gave before is yielded first."""
    batch: list[Item] = []
    try:
        for item in items:
            batch.append(item)
            if len(batch) == size or sum(map(weigh, batch)) >= 1:
                yield batch
                batch = []
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def map_ahead(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int,
    weigh: Callable[[Item], float] = _weightless,
) -> Iterator[Result]:
    """`map` on threads, only a few items ahead of its reader, and no further once those weigh 1.

    If `items` fails, the results before that come first.
    """
    pool = ThreadPoolExecutor(workers)
    pending: deque[tuple[Future[Result], float]] = deque()
    remaining, failure = iter(items), None
    try:
        while True:
            try:
                item = next(remaining)
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            pending.append((pool.submit(function, item), weigh(item)))
            while len(pending) > workers + 1 or sum(weight for _, weight in pending) >= 1:
                yield pending.popleft()[0].result()
        while pending:
            yield pending.popleft()[0].result()
        if failure:
            raise failure
    finally:
        pool.shutdown(cancel_futures=True)
