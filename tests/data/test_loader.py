"""What reaches the loader's processes, what comes back, and that none of them can hold the trainer up."""

import multiprocessing.connection
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from tiny import tiny_config

from ssod_jax.config.overrides import load_module
from ssod_jax.data import pipeline
from ssod_jax.data.cache import PixelCache
from ssod_jax.data.pipeline import Batches
from ssod_jax.data.samples import capacities
from ssod_jax.data.scenes import scenes_dataset
from ssod_jax.detectors import build_detector
from ssod_jax.errors import Stopped, UserError

OWN_FILE = """
from beside_own_file import dimmed
from ssod_jax.parts import AUGMENTATIONS

@AUGMENTATIONS.register("dim")
def dim():
    return lambda view, rng: view._replace(image=dimmed(view.image))
"""


def sampler_of(examples=None, **settings):
    dataset = scenes_dataset(8)
    detector = build_detector(tiny_config(settings), dataset.classes)
    return detector.sampler(examples or dataset.split("train"), augment=True)


class Watched:
    """Adds how many of 16 quarter megabytes a cache of 2 MB keeps. A worker never finishes its fifth sample."""

    def __init__(self, sampler):
        self.sampler, self.cache, self.samples = sampler, PixelCache(2), 0

    def __len__(self):
        return len(self.sampler)

    def sample(self, index, rng):
        self.samples += bool(multiprocessing.parent_process())
        time.sleep(3600 if self.samples > 4 else 0)
        for key in range(16):
            self.cache.get(key, lambda _: np.zeros(2**18, np.uint8))
        return self.sampler.sample(index, rng) | {"kept": np.array(len(self.cache.kept))}


def test_workers_run_a_users_own_code_divide_the_cache_and_are_killed_if_stuck(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "STOP_SECONDS", 0.2)
    (tmp_path / "own.py").write_text(OWN_FILE)
    (tmp_path / "beside_own_file.py").write_text("def dimmed(image):\n    return image // 4\n")
    load_module(tmp_path / "own.py")
    batches = Batches(Watched(sampler_of(**{"augment.chain": "flip,colour,dim"})), 2, seed=0)
    before = set(multiprocessing.active_children())
    with batches.stream(3, workers=2) as stream:
        for step in range(3, 7):
            made, expected = next(stream), batches.at(step)
            assert (made.pop("kept").tolist(), expected.pop("kept").tolist()) == ([4, 4], [8, 8])
            np.testing.assert_equal(made, expected)
            assert all(rows.flags.owndata for rows in made.values())
            assert 0 < made["image"].max() < 64
        workers = set(multiprocessing.active_children()) - before
    assert len(workers) == 2 and all(multiprocessing.connection.wait([one.sentinel], 30) for one in workers)


def test_every_array_can_travel_by_shared_memory():
    """Any other goes down a pipe, where half a message from a killed worker blocks its reader for ever."""
    batch = Batches(sampler_of(**{"augment.mosaic": 0.5}), 4, seed=0).at(0)
    assert "mask" in batch and all(rows.flags.c_contiguous for rows in batch.values())


def test_threads_load_where_shared_memory_is_short(monkeypatch, tmp_path):
    monkeypatch.setattr(pipeline, "SHARED_MEMORY", tmp_path)
    monkeypatch.setattr(pipeline, "BATCHES_PER_WORKER", 2**50)
    batches, before = Batches(sampler_of(), 2, seed=0), set(multiprocessing.active_children())
    with batches.stream(0, workers=3) as stream:
        np.testing.assert_equal([next(stream) for _ in range(4)], [batches.at(step) for step in range(4)])
        assert set(multiprocessing.active_children()) <= before


def test_a_batch_that_never_comes_is_an_error_and_the_wait_can_be_given_up(monkeypatch):
    def give_up():
        raise Stopped

    for name in "POLL_SECONDS", "STOP_SECONDS", "STALL_SECONDS":
        monkeypatch.setattr(pipeline, name, 0.01)
    released = threading.Event()
    monkeypatch.setattr(Batches, "at", lambda *_: released.wait())
    try:
        with pytest.raises(UserError, match="gave no batch"), Batches([], 1, 0).stream(0, 0) as stream:
            next(stream)
        with pytest.raises(Stopped), Batches([], 1, 0).stream(0, 0, give_up) as stream:
            next(stream)
    finally:
        released.set()


def test_only_its_own_batch_pays_for_a_crowded_image():
    examples = list(scenes_dataset(60).split("train"))
    first = examples[0]
    arrays = {name: getattr(first, name)[:1].repeat(3000, axis=0) for name in ("boxes", "labels", "difficult", "crowd")}
    examples[0] = replace(first, **arrays, areas=None)
    batches = Batches(sampler_of(examples, **{"augment.crop": "none"}), 4, seed=0)
    epoch = sorted((batches.at(step)["labels"] for step in range(15)), key=np.size)
    assert batches.ragged and [labels.shape[1] for labels in epoch] == [16] * 14 + [3008]
    assert (epoch[-1] >= 0).sum(axis=1).max() == 3000


@pytest.mark.parametrize(
    ("counts", "tiles", "lengths"),
    [
        ([0, 0], 1, [16]),
        ([1, 3, 90], 1, [96]),
        ([400, 500, 900], 1, [912]),
        ([2, 3, 4, 300, 3000], 4, [16, 1200, 12000]),
    ],
)
def test_there_are_few_lengths_to_compile(counts, tiles, lengths):
    assert capacities(counts, tiles) == lengths
