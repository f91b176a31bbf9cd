"""Compares evaluation (reading, detecting, merging, scoring, saving) with the bare network on batches in memory.

python benchmarks/evaluate_speed.py RUN [--data DATA] [--split NAME] [--images N]

Compiling and opening the dataset come before either clock starts. It is for models that stretch their input.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from ssod_jax.evaluation.models import evaluate
from ssod_jax.evaluation.split import Split, run_split
from ssod_jax.evaluation.summary import Summary
from ssod_jax.evaluation.writers import save_evaluation
from ssod_jax.inference.predictor import Predictor
from ssod_jax.runs.run import Run


def bare_seconds(predictor: Predictor, batch: np.ndarray, images: int) -> float:
    """The next batch is always queued before the last is waited for, so the network never idles."""
    batches, started = -(-images // len(batch)), time.perf_counter()
    running = predictor.forward(batch)
    for _ in range(batches - 1):
        running, done = predictor.forward(batch), running
        np.asarray(done["scores"])
    np.asarray(running["scores"])
    return (time.perf_counter() - started) * images / (batches * len(batch))


def evaluate_seconds(predictor: Predictor, split: Split, masks: bool) -> float:
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        evaluation = evaluate(predictor, split, masks)
        scores = Summary.of_model(evaluation).record()
        save_evaluation(Path(folder), evaluation, scores, coco=False, voc=False)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--data")
    parser.add_argument("--split")
    parser.add_argument("--images", type=int, help="use only this many")
    parser.add_argument("--no-masks", action="store_true")
    args = parser.parse_args()
    run = Run.open(args.run)
    split, predictor = run_split(run, args.data, args.split), run.predictor()
    split = replace(split, examples=split.examples[: args.images])
    images, size = len(split.examples), predictor.batch_size
    batch = np.stack([predictor.spec.input.prepare(e.image.read()) for e in split.examples[:size]])
    masked = [example for example in split.examples if example.mask]
    evaluate_seconds(
        predictor, replace(split, examples=[*split.examples[: 2 * size], *masked[:size]]), not args.no_masks
    )

    # Half of the bare timing comes before and half after, so that a drift in the machine's speed cancels.
    before = bare_seconds(predictor, batch, images // 2)
    whole = evaluate_seconds(predictor, split, not args.no_masks)
    bare = before + bare_seconds(predictor, batch, images - images // 2)
    print(f"{images} images, {len(masked)} with masks, in batches of {size}")
    print(f"bare network {images / bare:.1f} a second; evaluate {images / whole:.1f} a second: {bare / whole:.0%}")


if __name__ == "__main__":
    main()
