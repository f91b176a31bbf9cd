"""Checks at full length what the tests check briefly, through the `ssod train` command. Linux only.

python benchmarks/resilience.py kills|devices|resume|memory --workdir=NEW_FOLDER [--data=DATA] [--config.KEY=VALUE ...]
"""

import argparse
import itertools
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
import psutil

from ssod_jax.runs.checkpoints import Checkpoints
from ssod_jax.runs.logs import read_metrics
from ssod_jax.runs.run import Run

SMALL = {"data.image_size": 64, "model.weights": "none", "train.batch_size": 4, "train.precision": "float32"}
TIMINGS = ("minutes", "images_per_second", "data_wait")


def small_flags(settings: dict[str, object]) -> list[str]:
    """For `ssod_small` on small images, with nothing to download."""
    return [f"--config.{key}={value}" for key, value in (SMALL | settings).items()]


def outcome(folder: Path) -> tuple[list[bytes], list[dict[str, object]]]:
    """The bits of the best and last weights, and all that was logged but timings."""
    run = Run.open(folder)
    arrays = jax.tree.leaves([run.variables("best"), run.variables("last")])
    rows = [{key: row[key] for key in row if not key.endswith(TIMINGS)} for row in (run.summary, *run.metrics())]
    return [np.asarray(array).tobytes() for array in arrays], rows


@contextmanager
def training(folder: Path, flags: list[str], **environment: str) -> Iterator[subprocess.Popen]:
    """Leaving the block kills the command, if it still runs."""
    command = [sys.executable, "-m", "ssod_jax", "train", f"--workdir={folder}", *flags]
    with folder.with_suffix(".log").open("a") as log:
        process = subprocess.Popen(command, stderr=log, env=os.environ | environment)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def finish(process: subprocess.Popen) -> None:
    if process.wait():
        sys.exit(f"Training failed; its log is beside its folder: {process.args}")


def logged_steps(folder: Path) -> int:
    return max((row["step"] for row in read_metrics(folder)), default=0)


def written_since(folder: Path, pattern: str, moment: float) -> bool:
    return any(path.stat().st_mtime > moment for path in folder.glob(pattern))


def await_step(step: int, folder: Path, process: subprocess.Popen) -> None:
    """Until the new process has opened the log, its rows are the last process's."""
    launched = time.time()
    while not (written_since(folder, "metrics.jsonl", launched) and logged_steps(folder) >= step):
        if process.poll() is not None:
            sys.exit(f"Training ended too soon; its log is beside its folder: {process.args}")
        time.sleep(0.02)


def kills(workdir: Path, extra: list[str]) -> None:
    """Twenty SIGKILLs: every fifth at a random time after the launch, the rest soon after a random step."""
    settings = {"data.source": "scenes:25", "train.steps": 400, "train.evaluations": 20, "train.log_every": 3}
    flags = small_flags(settings | {"train.save_seconds": 1}) + extra
    folder, chance = workdir / "killed", random.Random(0)
    with training(workdir / "unbroken", flags) as process:
        finish(process)
    in_saves = 0
    for number, step in enumerate(sorted(chance.sample(range(10, 340), 20))):
        with training(folder, [*flags, f"--config.data.workers={int(number % 7 == 3)}"]) as process:
            if number % 5 == 4:
                time.sleep(chance.uniform(0, 6))
                print(f"kill {number + 1}: while starting", flush=True)
                continue
            launched = time.time()
            await_step(step, folder, process)
            time.sleep(chance.uniform(0, 0.3))
        torn = written_since(folder, "checkpoints/*/*tmp*", launched)
        in_saves += torn
        print(f"kill {number + 1}: after step {logged_steps(folder)}{', during a save' * torn}", flush=True)
    with training(folder, flags) as process:
        finish(process)
    (bits, rows), unbroken = outcome(folder), outcome(workdir / "unbroken")
    same = bits == unbroken[0], rows == unbroken[1]
    print(f"{in_saves} kills during saves. {len(bits)} arrays equal: {same[0]}. {len(rows)} rows equal: {same[1]}.")
    sys.exit(not all(same))


def train_on(layout: str, folder: Path, flags: list[str]) -> list[float]:
    """Returns the losses."""
    if layout == "hosts":
        with socket.create_server(("127.0.0.1", 0)) as probe:
            job = {"JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{probe.getsockname()[1]}", "JAX_NUM_PROCESSES": "2"}
        job["JAX_PLATFORMS"] = "cpu"
        with (
            training(folder, flags, **job, JAX_PROCESS_ID="0") as first,
            training(folder, flags, **job, JAX_PROCESS_ID="1") as second,
        ):
            finish(first)
            finish(second)
    else:
        count = {"one": "1", "four": "4"}[layout]
        with training(folder, flags, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=count) as process:
            finish(process)
    return [row.get("train/loss") or row["val/loss"] for row in read_metrics(folder)]


def devices(workdir: Path, extra: list[str]) -> None:
    """Trains on each layout, and then resumes each from its third step on the other two."""
    settings = {"data.source": "scenes:25", "train.steps": 6, "train.log_every": 1, "optimizer.learning_rate": 1e-4}
    flags = small_flags(settings | {"train.save_seconds": 0, "train.keep": 6}) + extra
    losses = {layout: train_on(layout, workdir / layout, flags) for layout in ("one", "four", "hosts")}
    for first, second in itertools.permutations(list(losses), 2):
        folder = workdir / f"{first}_then_{second}"
        shutil.copytree(workdir / first, folder, ignore=shutil.ignore_patterns("summary.json", "[456]"))
        losses[folder.name] = train_on(second, folder, flags)
    for name, values in losses.items():
        gap = max(abs(ours / theirs - 1) for ours, theirs in zip(values, losses["one"], strict=True))
        print(f"{name}: {len(values)} losses, within {gap:.1e} of one device's")


def resume(workdir: Path, extra: list[str]) -> None:
    """From launching the command to the first logged step of `ssod_small`. The first two launches fill the cache."""
    folder, flags = workdir / "run", ["--config.train.steps=10000", "--config.train.log_every=1", *extra]
    for launch in range(3):
        saved, started = max(Checkpoints(folder).steps, default=0), time.monotonic()
        with training(folder, flags) as process:
            await_step(saved + 1, folder, process)
            stepped = time.monotonic()
            process.terminate()
            process.wait()
        stopping = time.monotonic() - stepped
        print(f"launch {launch + 1}: step {saved + 1} after {stepped - started:.1f} s; SIGTERM took {stopping:.1f} s")


def memory(workdir: Path, extra: list[str]) -> None:
    """Resident memory over 2,000 steps with 50 evaluations and frequent saves."""
    settings = {"data.source": "scenes:100", "train.steps": 2000, "train.evaluations": 50, "train.save_seconds": 5}
    folder, by_tenth = workdir / "run", {}
    with training(folder, small_flags(settings | {"train.log_every": 10}) + extra) as process:
        while process.poll() is None:
            if 0 < (step := logged_steps(folder)) < 2000:
                by_tenth.setdefault(step // 200, []).append(psutil.Process(process.pid).memory_info().rss / 2**20)
            time.sleep(0.5)
        finish(process)
    for tenth, sizes in by_tenth.items():
        print(f"steps {200 * tenth} to {200 * tenth + 199}: {statistics.median(sizes):.0f} MiB")


def main() -> None:
    checks = {check.__name__: check for check in (kills, devices, resume, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--workdir", type=Path, required=True)
    args, extra = parser.parse_known_args()
    args.workdir.mkdir(parents=True, exist_ok=True)
    checks[args.check](args.workdir, extra)


if __name__ == "__main__":
    main()
