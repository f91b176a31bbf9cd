"""The Grain pipeline. A batch is a pure function of the seed and the step, whatever the workers and hosts."""

import logging
import multiprocessing
import os
import queue
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Protocol

import cloudpickle
import cv2
import grain
import numpy as np

from ssod_jax.boxes import padded
from ssod_jax.data.cache import PixelCache
from ssod_jax.errors import UserError
from ssod_jax.process import STOP_SIGNALS, configure_process, owns_process
from ssod_jax.types import Batch, Sample

log = logging.getLogger(__name__)

POLL_SECONDS, STOP_SECONDS, STALL_SECONDS = 0.5, 5.0, 600.0
SHARED_MEMORY = Path("/dev/shm")
BATCHES_PER_WORKER = 7
"""The most that wait in shared memory for each worker, in its own queue and in the trainer's."""


class Sampler(Protocol):
    """Makes one epoch's samples. It is pickled to the workers, and computes nothing in JAX.

    Arrays that differ in length between samples are padded to the batch's longest, and each length compiles the step
    anew. A sampler that makes such arrays sets `ragged = True`, so that several hosts agree on the length. One
    that has slow work to do before training does it in a method `prepare()`.
    """

    def __len__(self) -> int: ...

    def sample(self, index: int, rng: np.random.Generator) -> Sample:
        """Depends on its arguments alone."""

    def image_id(self, index: int) -> str:
        """Names the image behind a sample, for error messages."""


@dataclass(frozen=True)
class Batches:
    """An endless sequence of batches, shuffled anew each epoch. Each host builds only its own rows."""

    sampler: Sampler
    batch_size: int
    seed: int
    host: int = 0
    hosts: int = 1

    def indices(self, step: int) -> list[int]:
        """The sampler's indices for all rows of a step."""
        order = grain.MapDataset.range(len(self.sampler)).shuffle(self.seed).repeat()
        return [order[step * self.batch_size + row] for row in range(self.batch_size)]

    def at(self, step: int) -> Batch:
        indices, share = self.indices(step), self.batch_size // self.hosts
        samples = [
            self.sampler.sample(indices[row], np.random.default_rng([self.seed, step, row]))
            for row in range(self.host * share, (self.host + 1) * share)
        ]
        return {key: _stacked([sample[key] for sample in samples]) for key in samples[0]}

    @property
    def ragged(self) -> bool:
        return getattr(self.sampler, "ragged", False)

    @contextmanager
    def stream(
        self, start: int, workers: int, while_waiting: Callable[[], None] = lambda: None
    ) -> Iterator[Iterator[Batch]]:
        """Prefetches from step `start` on, in `workers` processes or, with none, in a thread.

        A batch that never comes is an error. `while_waiting` is called when one is late, and may raise to give up.
        """
        if owns_process():
            cv2.setNumThreads(0)  # Batches are already built in parallel.
        steps, others = grain.MapDataset.range(start, 2**40), set(multiprocessing.active_children())
        processes: set[BaseProcess] = set()

        def check() -> None:
            while_waiting()
            processes.update(one for one in set(multiprocessing.active_children()) - others if "grain" in one.name)
            if codes := [one.exitcode for one in processes if one.exitcode]:
                raise _died(f"It ended with status {codes[0]}.")

        with ExitStack() as stack:
            if workers and self._fits_shared_memory(workers):
                # Python hangs when a new process dies before it has read a long message, so they get this in a file.
                file = stack.enter_context(tempfile.NamedTemporaryFile(prefix="ssod-jax-", suffix=".pickle"))
                cloudpickle.dump(self, file)
                file.flush()
                dataset = steps.map(partial(_stored_batch, file.name)).to_iter_dataset(grain.ReadOptions(0, 0))
                options = grain.MultiprocessingOptions(workers, per_worker_buffer_size=2)
                dataset = dataset.mp_prefetch(options, worker_init_fn=partial(_follow_parent, file.name))
            else:
                dataset = steps.map(self.at).to_iter_dataset(grain.ReadOptions(workers, 2 * workers))
            feeder = _Feeder(dataset)
            try:
                yield feeder.batches(check)
            finally:
                feeder.close()
                for process in set(multiprocessing.active_children()) - others:
                    if "grain" in process.name:
                        process.kill()

    def _fits_shared_memory(self, workers: int) -> bool:
        """A process that finds /dev/shm full is killed by SIGBUS, and a container's is 64 MB unless told otherwise."""
        if not SHARED_MEMORY.is_dir():
            return True
        sample = self.sampler.sample(0, np.random.default_rng(0))
        # As if every host were a process on this machine.
        batch_bytes = self.batch_size * sum(np.asarray(array).nbytes for array in sample.values())
        needed, free = batch_bytes * (BATCHES_PER_WORKER * workers + 4), shutil.disk_usage(SHARED_MEMORY).free
        if needed > free:
            problem = f"{workers} loader processes need {needed >> 20} MB in {SHARED_MEMORY}, which has {free >> 20}"
            log.warning("%s, so threads load instead. They may be slower; Docker's --shm-size makes room.", problem)
        return needed <= free


def _stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """C-contiguous, since Grain sends any other array down a pipe, where a killed worker would leave half of it."""
    if np.ndim(arrays[0]):
        longest = max(map(len, arrays))
        arrays = [padded(array, longest) for array in arrays]
    return np.ascontiguousarray(np.stack(arrays))


class _Feeder:
    """Only this thread waits on Grain, which may wait for ever on a worker. The trainer waits with a time limit."""

    def __init__(self, dataset: grain.IterDataset) -> None:
        self.ready: queue.Queue[Batch | Exception] = queue.Queue(2)
        self.closed = threading.Event()
        self.thread = threading.Thread(target=self._feed, args=(dataset,), daemon=True)
        self.thread.start()

    def _feed(self, dataset: grain.IterDataset) -> None:
        try:
            with closing(iter(dataset)) as batches:
                while not self.closed.is_set():
                    # Out of shared memory, whose arrays end in tracebacks if they are still held when Python exits.
                    self.ready.put({key: np.array(rows) for key, rows in next(batches).items()})
        except Exception as error:
            self.ready.put(error)

    def batches(self, check: Callable[[], None]) -> Iterator[Batch]:
        waited = 0.0  # Counted, not read from a clock, so that a suspended job is not taken for a stuck one.
        while waited < STALL_SECONDS:
            try:
                batch = self.ready.get(timeout=POLL_SECONDS)
            except queue.Empty:
                waited += POLL_SECONDS
                check()
                continue
            if isinstance(batch, Exception):
                raise _died(str(batch)) if "Worker process was terminated" in str(batch) else batch
            waited = 0.0
            yield batch
        raise UserError(f"The data loader gave no batch in {STALL_SECONDS:g} s. Is the dataset's disk still there?")

    def close(self) -> None:
        self.closed.set()
        with suppress(queue.Empty):
            while True:
                self.ready.get_nowait()
        self.thread.join(STOP_SECONDS)


def _died(detail: str) -> UserError:
    return UserError(
        f"A data loader process failed. {detail} If memory ran out, lower data.workers. "
        'A script that trains must do so under `if __name__ == "__main__":`.'
    )


@cache
def _stored_batches(path: str) -> Batches:
    return cloudpickle.loads(Path(path).read_bytes())


def _stored_batch(path: str, step: int) -> Batch:
    return _stored_batches(path).at(step)


def _follow_parent(path: str, _: int, workers: int) -> None:
    """A worker leaves the accelerator to the trainer. It also leaves it Ctrl-C and SIGTERM, which reach a whole
    process group, since the trainer saves first. And it ends when the trainer does, even by SIGKILL."""
    os.environ.update(JAX_PLATFORMS="cpu", CUDA_VISIBLE_DEVICES="")
    configure_process()
    cv2.setNumThreads(0)
    PixelCache.processes = workers
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            with suppress(OSError):
                Path(path).unlink()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
