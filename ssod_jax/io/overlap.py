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


def in_batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """If `items` fails, what it gave before is yielded first."""
    batch: list[Item] = []
    try:
        for item in items:
            batch.append(item)
            if len(batch) == size:
                yield batch
                batch = []
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
    """`map` on threads, only a few items ahead of its reader. If `items` fails, the results before that come first."""
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    remaining, failure = iter(items), None
    try:
        while True:
            try:
                pending.append(pool.submit(function, next(remaining)))
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        if failure:
            raise failure
    finally:
        pool.shutdown(cancel_futures=True)
