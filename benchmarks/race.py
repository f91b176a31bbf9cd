"""Accuracy for the time: trains one detector for so many minutes, scores it, and adds a row to WORKDIR/race.jsonl.

    python benchmarks/race.py BCCD runs/race ssod_small --minutes 1 2 --seeds 3
    python benchmarks/race.py BCCD runs/race YOLO26n --minutes 4 --peers PYTHON
    python benchmarks/race_plot.py runs/race docs/race.png

PYTHON is an interpreter with the packages in benchmarks/peers.txt. Each of our runs starts with an empty compilation
cache, and its minutes are the whole command's. A race that is already in the file is not run again.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from figures import accept_record, record

from ssod_jax.data.sources import open_dataset

SSOD = [sys.executable, "-m", "ssod_jax"]
PEERS = ("YOLO26n", "SSDlite")
RESULTS = "race.jsonl"
SCORES = {"voc07_map": "VOC07 mAP", "coco_ap50": "COCO AP50", "coco_ap": "COCO AP"}


def read_results(workdir: Path) -> list[dict]:
    path = workdir / RESULTS
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run_ours(args: argparse.Namespace, folder: Path, minutes: float, seed: int) -> dict[str, float]:
    """Returns the minutes and the steps that training took."""
    settings = {"train.minutes": minutes, "seed": seed, "data.train_split": args.train, "data.val_split": "none"}
    command = [*SSOD, "train", f"--config={args.detector}", f"--data={args.data}", f"--workdir={folder / 'run'}"]
    command += [f"--config.{key}={value}" for key, value in settings.items()]
    start = time.monotonic()
    subprocess.run(command, check=True, env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")})
    taken = (time.monotonic() - start) / 60
    evaluate = [*SSOD, "evaluate", folder / "run", f"--split={args.test}", f"--out={folder}", "--no-masks"]
    subprocess.run(evaluate, check=True, stdout=subprocess.DEVNULL)
    return {"minutes": taken, "steps": json.loads((folder / "run/summary.json").read_text())["step"]}


def run_peer(args: argparse.Namespace, folder: Path, minutes: float, seed: int) -> dict[str, float]:
    dataset = open_dataset(str(args.data))
    train = [
        {
            "image": example.image.name,
            "size": [example.width, example.height],
            "boxes": example.boxes[example.trainable].tolist(),
            "labels": example.labels[example.trainable].tolist(),
        }
        for example in dataset.split(args.train)
    ]
    test = [example.image.name for example in dataset.split(args.test)]
    task = {"classes": dataset.classes, "train": train, "test": test, "size": args.peer_size}
    (folder / "task.json").write_text(json.dumps(task | {"minutes": minutes, "seed": seed}))
    subprocess.run([args.peers, Path(__file__).with_name("race_peers.py"), args.detector, folder], check=True)
    return {"minutes": minutes}


def record_means(args: argparse.Namespace, minutes: float) -> None:
    race = {"data": args.data.name, "detector": args.detector, "budget": minutes}
    runs = [row for row in read_results(args.workdir) if race.items() <= row.items()]
    row = {"Data": f"{args.data.name} `{args.test}`", "Detector": args.detector, "Minutes": minutes, "Seeds": len(runs)}
    if args.detector not in PEERS:
        row["Steps"] = round(statistics.mean(run["steps"] for run in runs))
    means = {column: round(statistics.mean(run[key] for run in runs), 1) for key, column in SCORES.items()}
    record(args.record, "race", row | means, keys=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("workdir", type=lambda text: Path(text).resolve())
    parser.add_argument("detector", help=f"a preset, or one of {', '.join(PEERS)}")
    parser.add_argument("--minutes", type=float, nargs="+", required=True)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--train", default="trainval")
    parser.add_argument("--test", default="test")
    parser.add_argument("--peers", metavar="PYTHON", default=sys.executable)
    parser.add_argument("--peer-size", type=int, default=320)
    accept_record(parser)
    args = parser.parse_args()
    for minutes, seed in itertools.product(args.minutes, range(args.seeds)):
        race = {"data": args.data.name, "detector": args.detector, "budget": minutes, "seed": seed}
        if any(race.items() <= row.items() for row in read_results(args.workdir)):
            continue
        folder = args.workdir / "-".join(map(str, race.values()))
        folder.mkdir(parents=True)  # What an interrupted race left would give the next a head start.
        race |= (run_peer if args.detector in PEERS else run_ours)(args, folder, minutes, seed)
        score = [*SSOD, "score", folder / "detections.json", f"--data={args.data}", f"--split={args.test}", "--json"]
        scores = json.loads(subprocess.run(score, check=True, stdout=subprocess.PIPE).stdout)
        race |= {key: round(100 * scores[key], 2) for key in SCORES}
        print(json.dumps(race), flush=True)
        with (args.workdir / RESULTS).open("a") as results:
            print(json.dumps(race | {"by_class": scores["by_class"]["voc07_map"]}), file=results)
    for minutes in args.minutes:
        record_means(args, minutes)


if __name__ == "__main__":
    main()
