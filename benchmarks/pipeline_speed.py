"""Augmented images a second from the training pipeline, by number of worker processes.

    python benchmarks/pipeline_speed.py VOCdevkit/VOC2007 --workers 0 1 2

With 0, one thread makes the batches.
"""

import argparse
import time

from ssod_jax import configure_process, preset
from ssod_jax.backend import compiling
from ssod_jax.data.pipeline import Batches
from ssod_jax.data.sources import open_dataset
from ssod_jax.detectors import build_detector

BATCH_SIZE = 32
BATCHES_PER_WORKER = 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--preset", default="ssod_paper")
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    configure_process()
    compiling.start()
    dataset = open_dataset(args.data)
    sampler = build_detector(preset(args.preset), dataset.classes).sampler(dataset.split("train"), augment=True)
    for workers in args.workers:
        count = BATCHES_PER_WORKER * max(workers, 1)
        with Batches(sampler, BATCH_SIZE, seed=0).stream(0, workers) as batches:
            for taken in (count // 4, count):  # The first pass waits for the workers to start.
                started = time.perf_counter()
                for _ in range(taken):
                    next(batches)
            print(f"{workers} workers: {count * BATCH_SIZE / (time.perf_counter() - started):.0f} images a second")


if __name__ == "__main__":
    main()
