"""What needs a GPU: accuracy on VOC2007, speed beside PyTorch, and the ablation.

    python benchmarks/gpu.py VOCdevkit/VOC2007 --workdir runs/gpu

Repeating the command continues it. `--rehearse` runs the same commands for a few steps, to try them on a CPU.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from ssod_jax import preset
from ssod_jax.detectors.ssod.detector import build_backbone

PROJECT = Path(__file__).resolve().parents[1]
SSOD = [sys.executable, "-m", "ssod_jax"]
PARTS = ("ssod_paper", "ssod", "speed", "ablation")
ABLATION_STEPS = 1400
"""About two epochs."""
REHEARSAL = {"train.steps": 3, "train.batch_size": 2, "train.val_images": 4, "data.image_size": 64}


def flags(name: str, args: argparse.Namespace, settings: dict[str, object]) -> list[str]:
    if args.weights:
        settings["model.weights"] = args.weights / f"{Path(build_backbone(preset(name))[1]).name}.safetensors"
    settings |= {"data.train_split": "trainval"} | (REHEARSAL if args.rehearse else {})
    return [f"--config={name}", f"--data={args.data}", *(f"--config.{key}={value}" for key, value in settings.items())]


def accuracy(name: str, args: argparse.Namespace) -> None:
    run = args.workdir / name
    settings = {
        "train.minutes": args.minutes,
        "data.val_split": "holdout",
        "data.holdout": 0.04,
        "train.evaluations": 4,
    }
    subprocess.run([*SSOD, "train", f"--workdir={run}", *flags(name, args, settings), *args.also], check=True)
    subprocess.run([*SSOD, "evaluate", str(run), "--split=test", "--no-masks", "--json"], check=True)


def speed(args: argparse.Namespace) -> None:
    command = [sys.executable, str(PROJECT / "benchmarks/step_speed.py"), str(args.data), "ssod_paper", "ssod"]
    command += [f"--torch={args.torch}", *([f"--weights={args.weights}"] if args.weights else [])]
    subprocess.run([*command, "--modes", "bfloat16", *(["--batch-size=2"] if args.rehearse else [])], check=True)


def ablation(args: argparse.Namespace) -> None:
    """The runs are too small to fill a card, so several workers share it."""
    folder, settings = args.workdir / "ablation", {"train.steps": ABLATION_STEPS, "data.val_split": "none"}
    command = [*SSOD, "sweep", str(PROJECT / "experiments/voc_ablation.py"), f"--workdir={folder}"]
    command += [*flags("ssod_small", args, settings | {"data.workers": 0}), *args.also]
    command += ["--report-split=test", "--report-metric=voc07_map"]
    sharing = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "SSOD_JAX_QUICK_COMPILE": "1"}
    workers = [subprocess.Popen(command, env=sharing) for _ in range(args.workers)]
    if max(worker.wait() for worker in workers):
        sys.exit("A trial of the ablation failed.")
    subprocess.run([*SSOD, "report", str(folder)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="VOC2007, with trainval and test in one folder")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--minutes", type=float, default=30, help="for each of ssod_paper and ssod")
    parser.add_argument("--workers", type=int, default=1, help="for the ablation; only with 1 are its fps meaningful")
    parser.add_argument("--weights", type=Path, help="a folder of NAME.safetensors, in place of the Hub")
    parser.add_argument("--torch", default=sys.executable, help="a Python with the packages in peers.txt")
    parser.add_argument("--rehearse", action="store_true")
    parser.epilog = "Any --config.KEY=VALUE goes to every run."
    args, args.also = parser.parse_known_args()
    for part in args.parts:
        if part == "speed":
            speed(args)
        elif part == "ablation":
            ablation(args)
        else:
            accuracy(part, args)


if __name__ == "__main__":
    main()
