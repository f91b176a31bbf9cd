"""The Grain pipeline. A batch is a pure function of the seed and the step, whatever the workers and hosts."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import cv2
import grain
import numpy as np

from ssod_jax.errors import UserError
from ssod_jax.process import configure_process, owns_process
from ssod_jax.types import Batch, Sample

STOP_SECONDS = 5.0


class Sampler(Protocol):
    """Makes one epoch's samples. It is pickled to the workers, and computes nothing in JAX."""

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
        return {key: np.stack([sample[key] for sample in samples]) for key in samples[0]}

    @contextmanager
    def stream(self, start: int, workers: int) -> Iterator[Iterator[Batch]]:
        """Prefetches from step `start` on, in `workers` processes or, with none, in a thread."""
        if owns_process():
            cv2.setNumThreads(0)  # Batches are already built in parallel.
        steps = grain.MapDataset.range(start, 2**40).map(self.at)
        dataset = steps.to_iter_dataset(grain.ReadOptions(0, 0) if workers else grain.ReadOptions(1, 4))
        if workers:
            options = grain.MultiprocessingOptions(workers, per_worker_buffer_size=2)
            dataset = dataset.mp_prefetch(options, worker_init_fn=_follow_parent)
        others, iterator = set(multiprocessing.active_children()), iter(dataset)
        try:
            yield _explaining_deaths(iterator) if workers else iterator
        finally:
            # Grain would wait 25 s for each worker that does not stop, one after another. They hold nothing to save.
            closing = threading.Thread(target=iterator.close, daemon=True)
            closing.start()
            closing.join(STOP_SECONDS)
            for worker in set(multiprocessing.active_children()) - others:
                if worker.name.startswith("grain"):
                    worker.kill()


def _follow_parent(*_: int) -> None:
    """A worker leaves the accelerator to the trainer. It also leaves it Ctrl-C and SIGTERM, which reach a whole
    process group, since the trainer saves first. And it ends when the trainer does, even by SIGKILL."""
    os.environ.update(JAX_PLATFORMS="cpu", CUDA_VISIBLE_DEVICES="")
    configure_process()
    cv2.setNumThreads(0)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _explaining_deaths(batches: Iterator[Batch]) -> Iterator[Batch]:
    try:
        yield from batches
    except RuntimeError as error:
        raise UserError(
            f"A data loader process failed: {error} If memory ran out, lower data.workers. "
            'A script that trains must do so under `if __name__ == "__main__":`.'
        ) from error
