"""Exports trained runs, scores the files, and times them beside the peers on one video.

    python benchmarks/inference.py VIDEO WORKDIR --small RUN --paper RUN --a3net RUN --peers PYTHON

Give any of the runs. PYTHON is an interpreter with the packages in benchmarks/peers.txt. Files and scores are
kept in WORKDIR until their run changes, so a second call only times.
"""

import argparse
import itertools
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import cv2
from figures import accept_record, points, record

import ssod_jax
from ssod_jax.config.ready import located
from ssod_jax.io.video import Frame, Video, VideoWriter

SSOD = [sys.executable, "-m", "ssod_jax"]
PEER_SCRIPT = Path(__file__).with_name("inference_peers.py")
FULL_HD_FRAMES = 150
NETWORKS = {"small": "`ssod_small`", "dino": "`ssod_dino`", "paper": "`ssod_paper`", "a3net": "A3Net, 1080p, one core"}
PEERS = {"small": "YOLO26n", "paper": "SSD300"}


def output(*command: object) -> str:
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def figures(*command: object) -> dict[str, Any]:
    return json.loads(output(*command))


def is_stale(made: Path, source: Path) -> bool:
    return not made.exists() or made.stat().st_mtime < source.stat().st_mtime


def exported(run: Path, folder: Path, data: list[str]) -> dict[str, Path]:
    """The model in each of its forms."""
    folder.mkdir(parents=True, exist_ok=True)
    forms = {"JAX": run, "ONNX, float32": folder / "float32.onnx", "ONNX, int8": folder / "int8.onnx"}
    for model in list(forms.values())[1:]:
        if is_stale(model, located(run)):
            output(*SSOD, "export", run, f"--out={model}", *(["--int8", *data] if model.stem == "int8" else []))
    return forms


def scores(model: Path, folder: Path, args: argparse.Namespace) -> dict[str, float]:
    saved = folder / f"{model.stem}-{args.split}.json"
    if is_stale(saved, located(model)):
        where = f"--data={args.data}", f"--split={args.split}", f"--out={saved.with_suffix('')}"
        saved.write_text(output(*SSOD, "evaluate", model, *where, "--no-masks", "--json"))
    found = json.loads(saved.read_text())
    return {"VOC07 mAP": points(found["voc07_map"]), "COCO AP": points(found["coco_ap"])}


def full_hd(video: Path, target: Path) -> Path:
    if is_stale(target, video):
        with Video(video) as source, VideoWriter(target, source.rate) as writer:
            for frame in itertools.islice(source, FULL_HD_FRAMES):
                writer.write(Frame(cv2.resize(frame.image, (1920, 1080), interpolation=cv2.INTER_CUBIC), frame.time))
    return target


def speed_row(network: str, runtime: str, streamed: float | None, serial: float) -> dict[str, object]:
    rates = {"Streamed, fps": round(streamed, 1) if streamed else "", "One by one, fps": round(serial, 1)}
    return {"Network": network, "Runtime": runtime} | rates


def measure(name: str, run: Path, args: argparse.Namespace) -> None:
    folder, video, options = args.workdir / name, args.video, [f"--seconds={args.seconds}"]
    forms = exported(run, folder, [f"--data={args.data}"] if args.data else [])
    scored = {runtime: scores(model, folder, args) if args.data else {} for runtime, model in forms.items()}
    if not args.seconds:
        return
    if name == "a3net":
        video, options = full_hd(video, args.workdir / "1080p.mp4"), [*options, "--threads=1"]
    for runtime, model in forms.items():
        speed = figures(*SSOD, "benchmark", model, video, "--json", *options)
        print("ms:", *(f"{stage} {value:.1f}" for stage, value in speed["stage_ms"].items()))
        row = speed_row(NETWORKS[name], runtime, speed["fps"], speed["serial_fps"])
        record(args.record, f"inference_{name}", row | scored[runtime], keys=2)
    if args.peers and name in PEERS:
        size = ssod_jax.load(forms["ONNX, int8"]).spec.input.shape[0]
        for runtime, rates in figures(args.peers, PEER_SCRIPT, PEERS[name], size, video, args.seconds).items():
            record(args.record, f"inference_{name}", speed_row(PEERS[name], runtime, *rates), keys=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("video", type=Path)
    parser.add_argument("workdir", type=Path)
    for name in NETWORKS:
        parser.add_argument(f"--{name}", type=Path, metavar="RUN")
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--data", help="score each form on this dataset too")
    parser.add_argument("--split", default="test")
    parser.add_argument("--seconds", type=float, default=4, help="for each timing; 0 only exports and scores")
    accept_record(parser)
    args = parser.parse_args()
    for name in NETWORKS:
        if run := getattr(args, name):
            measure(name, run, args)


if __name__ == "__main__":
    main()
