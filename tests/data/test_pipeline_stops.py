import multiprocessing.connection
import time

import numpy as np

from ssod_jax.data import pipeline


class Stuck:
    """A worker gives one sample, and never finishes another."""

    samples = 0

    def __len__(self):
        return 4

    def sample(self, index, rng):
        self.samples += bool(multiprocessing.parent_process())
        time.sleep(0 if self.samples <= 1 else 3600)
        return {"image": np.zeros(3)}


def test_a_worker_that_will_not_stop_is_killed(monkeypatch):
    monkeypatch.setattr(pipeline, "STOP_SECONDS", 0.5)
    before = set(multiprocessing.active_children())
    with pipeline.Batches(Stuck(), 1, seed=0).stream(0, workers=1) as batches:
        next(batches)
        (worker,) = set(multiprocessing.active_children()) - before
    assert multiprocessing.connection.wait([worker.sentinel], timeout=10)
