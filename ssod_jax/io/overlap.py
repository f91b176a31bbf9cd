"""Running the stages of a stream at the same time, in order and in constant memory."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, cpu_quota() or cores)


@cache
def cpu_quota(root: Path = Path("/")) -> int | None:
    """The cores' worth of time that Slurm or a container allows, which the affinity mask need not show."""
    slurm = os.environ.get("SLURM_CPUS_PER_TASK", "")
    limits: list[float] = [int(slurm)] if slurm.isdecimal() else []
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, group = line.split(":", 2)
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # Version 1, or 2.
        for level in (Path(group), *Path(group).parents):
            folder = root / "sys/fs/cgroup" / controllers / level.relative_to("/")
            with suppress(OSError, ValueError):  # No such controller, or "max".
                quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                limits.append(quota / period)
    return min((math.ceil(limit) for limit in limits if limit > 0), default=None)


@cache
def cpu_flags() -> tuple[str, ...]:
    """Its instructions, by Linux's names for them. Other systems count as lacking them all, which costs only speed."""
    path = Path("/proc/cpuinfo")
    rows = (line.partition(":") for line in (path.read_text().splitlines() if path.exists() else ()))
    return next((tuple(flags.split()) for name, _, flags in rows if name.strip() in ("flags", "Features")), ())


def cpu_has(instructions: str) -> bool:
    return instructions in cpu_flags()


def _weightless(_: object) -> float:
    return 0


def in_batches[Item](
    items: Iterable[Item], size: int, weigh: Callable[[Item], float] = _weightless
) -> Iterator[list[Item]]:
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


def map_ahead[Item, Result](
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
