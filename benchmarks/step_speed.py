"""Images a second for a training step and for the bare network, beside the same network in PyTorch.

    python benchmarks/step_speed.py VOC2007 ssod_small ssod_paper --batch-size 8 --torch PEERS/bin/python

Our step is the whole update, with matching, loss and optimizer. Batches are already on the device.
Both sides have the single-stage head, `model.head=aligned`, where a preset has `refined`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs the card too.

import jax
import jax.numpy as jnp
import numpy as np
from figures import accept_record, record
from ml_collections import ConfigDict
from timing import images_per_second

from ssod_jax import configure_process, preset
from ssod_jax.backend import compiling
from ssod_jax.config.overrides import flatten
from ssod_jax.data.dataset import Dataset
from ssod_jax.detectors import build_detector
from ssod_jax.detectors.auto import resolve, without_data
from ssod_jax.detectors.forward import CompiledNetwork
from ssod_jax.io.overlap import usable_cores
from ssod_jax.nn.kernels.compute import for_platform
from ssod_jax.runs.run import configured_dataset
from ssod_jax.training.trainer import Trainer

PARTS = {"train": "training", "batch": "inference", "single": "inference, one image"}


def ours(config: ConfigDict, dataset: Dataset, parts: list[str]) -> Callable[[], dict[str, float]]:
    """Sets up once, for any number of timings."""
    rows = config.train.batch_size
    detector = build_detector(config, dataset.classes, for_platform(config.train.precision, training=True))
    trainer = Trainer(config, detector, dataset.split("trainval"))
    trainer.begin()
    batch, outputs = trainer.layout.shard(trainer.batches.at(0)), [None]

    def step() -> None:
        trainer.state, outputs[0] = trainer.compiled(trainer.state, batch, np.float32(1e-6), np.uint32(0))

    def wait() -> None:
        jax.block_until_ready(outputs)

    network = CompiledNetwork(build_detector(config, dataset.classes)).compiled
    weights = jax.tree.map(jnp.copy, trainer.state.weights)  # A step consumes the state's.

    def forward(images: jax.Array) -> None:
        outputs[0] = network(weights, images, maps=False)

    works = {
        "train": (step, rows),
        "batch": (partial(forward, batch["image"]), rows),
        "single": (partial(forward, batch["image"][:1]), 1),
    }
    return lambda: {part: images_per_second(works[part][0], wait, works[part][1]) for part in parts}


def theirs(config: ConfigDict, parts: list[str], python: str, mode: str) -> dict[str, float]:
    command = [python, str(Path(__file__).with_name("torch_ssod.py")), json.dumps(flatten(config)), mode]
    return json.loads(subprocess.run(command + parts, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="VOC2007")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="training, or predicting")
    parser.add_argument("--rounds", type=int, default=1, help="the runtimes take turns, and the medians are given")
    parser.add_argument("presets", nargs="+")
    parser.add_argument("--batch-size", type=int, help="default: the preset's")
    parser.add_argument("--weights", type=Path, help="a folder of NAME.safetensors, in place of the Hub")
    parser.add_argument("--torch", default=sys.executable, help="a Python with the packages in peers.txt")
    parser.add_argument("--modes", nargs="*", default=["float32", "bfloat16"], help="PyTorch's; also: compiled")
    accept_record(parser)
    args = parser.parse_args()
    configure_process()
    compiling.start()
    for name in args.presets:
        config = preset(name)
        config.data.source = args.data
        config.train.batch_size = args.batch_size or config.train.batch_size
        dataset = configured_dataset(config)
        config.model.head = "aligned" if config.model.head == "refined" else config.model.head
        config = resolve(without_data(config), dataset.classes, dataset.split("trainval"))
        if args.weights:
            config.model.weights = str(args.weights / f"{Path(config.model.weights).name}.safetensors")
        timers = {"Ours": ours(config, dataset, args.parts)}
        timers |= {f"PyTorch, {mode}": partial(theirs, config, args.parts, args.torch, mode) for mode in args.modes}
        rounds = [{runtime: timer() for runtime, timer in timers.items()} for _ in range(args.rounds)]
        for part in args.parts:
            rates = {runtime: statistics.median(each[runtime][part] for each in rounds) for runtime in timers}
            row = {"Preset": f"`{name}`", "Work": PARTS[part], "Cores": usable_cores()}
            row |= {"Batch": 1 if part == "single" else config.train.batch_size} | rates
            row["Ratio"] = ", ".join(f"{rates['Ours'] / rate:.2f}" for rate in list(rates.values())[1:])
            record(args.record, f"step_{jax.default_backend()}", row, keys=3)


if __name__ == "__main__":
    main()
