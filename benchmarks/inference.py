"""Exports trained runs, scores the files, and times them beside the peers on one video.

    python benchmarks/inference.py VIDEO WORKDIR --small RUN --paper RUN --a3net RUN --peers PYTHON

Give any of the runs. PYTHON is an interpreter with the packages in benchmarks/peers.txt. Files and scores are
kept in WORKDIR until their run changes, so a second call only times.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import cv2

from ssod_jax.io.video import Frame, Video, VideoWriter

SSOD = [sys.executable, "-m", "ssod_jax"]
PEER_SCRIPT = Path(__file__).with_name("inference_peers.py")
FULL_HD_FRAMES = 150
STARTS = 5


def output(*command: object) -> str:
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def figures(*command: object) -> dict[str, Any]:
    return json.loads(output(*command))


def is_stale(made: Path, source: Path) -> bool:
    return not made.exists() or made.stat().st_mtime < source.stat().st_mtime


def export_and_score(run: Path, folder: Path, split: str | None) -> dict[str, Path]:
    """Returns the model in each of its forms."""
    folder.mkdir(parents=True, exist_ok=True)
    forms = {"JAX": run, "float32": folder / "float32.onnx", "int8": folder / "int8.onnx"}
    flags = {"float32": [], "int8": ["--int8"]}
    for form, model in forms.items():
        if model != run and is_stale(model, run / "summary.json"):
            output(*SSOD, "export", run, f"--out={model}", *flags[form])
        saved = folder / f"{form}-{split or 'default'}.json"
        if is_stale(saved, run / "summary.json"):
            from ssod_jax.runs.run import Run

            opened = Run.open(run)
            data = f"--data={opened.config.data.source}", f"--split={split or opened.dataset().default_eval_split}"
            out = f"--out={saved.with_suffix('')}"
            saved.write_text(output(*SSOD, "evaluate", model, *data, out, "--no-masks", "--json"))
        scores = json.loads(saved.read_text())
        listed = (f"{key} {100 * scores[key]:.2f}" for key in ("voc07_map", "voc12_map", "coco_ap50", "coco_ap"))
        print(f"{folder.name:<6} {form:<10}", *listed, sep="  ", flush=True)
    return forms


def full_hd(video: Path, target: Path) -> Path:
    if is_stale(target, video):
        with Video(video) as source, VideoWriter(target, source.rate) as writer:
            for frame in itertools.islice(source, FULL_HD_FRAMES):
                writer.write(Frame(cv2.resize(frame.image, (1920, 1080), interpolation=cv2.INTER_CUBIC), frame.time))
    return target


def time_ours(name: str, forms: dict[str, Path], video: Path, *options: str) -> dict[str, float]:
    streamed = {}
    for form, model in forms.items():
        speed = figures(*SSOD, "benchmark", model, video, "--json", *options)
        stages = ", ".join(f"{stage} {value:.1f}" for stage, value in speed["stage_ms"].items())
        print(
            f"{name:<6} {form:<10}{speed['fps']:7.1f} fps streamed{speed['serial_fps']:7.1f} one by one  ms: {stages}"
        )
        streamed[form] = speed["fps"]
    return streamed


def time_peer(args: argparse.Namespace, peer: str, size: int) -> dict[str, float]:
    fps = figures(args.peers, PEER_SCRIPT, peer, size, args.video, args.seconds)
    print(f"{peer} at {size}: " + ", ".join(f"{runtime} {value:.1f} fps" for runtime, value in fps.items()))
    return fps


def print_ratios(ours: dict[str, float], peer: str, theirs: dict[str, float], forms: list[str]) -> None:
    for form in forms:
        print(f"  {form} over {peer}:", *(f"{runtime} {ours[form] / fps:.2f}×" for runtime, fps in theirs.items()))


def time_starts(model: Path, video: Path, image: Path) -> None:
    with Video(video) as source:
        cv2.imwrite(str(image), next(iter(source)).image[..., ::-1])
    for name, arguments in {"--help": ["--help"], "predict, one image": ["predict", model, image]}.items():
        seconds = []
        for _ in range(STARTS):
            start = time.perf_counter()
            output(*SSOD, *arguments)
            seconds.append(time.perf_counter() - start)
        print(f"ssod {name}: {statistics.median(seconds):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("video", type=Path)
    parser.add_argument("workdir", type=Path)
    for name in ("small", "paper", "a3net"):
        parser.add_argument(f"--{name}", type=Path, metavar="RUN")
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--split", help="the split to score on (default: val, or else test)")
    parser.add_argument("--seconds", type=float, default=4, help="for each timing; 0 only exports and scores")
    args = parser.parse_args()
    runs = {name: run for name in ("small", "paper", "a3net") if (run := getattr(args, name))}
    models = {name: export_and_score(run, args.workdir / name, args.split) for name, run in runs.items()}
    if not args.seconds:
        return
    seconds = f"--seconds={args.seconds}"
    if args.small:
        import ssod_jax

        ours = time_ours("small", models["small"], args.video, seconds)
        if args.peers:
            size = ssod_jax.load(models["small"]["int8"]).spec.input.shape[0]
            print_ratios(ours, "YOLO26n", time_peer(args, "YOLO26n", size), ["float32", "int8"])
            time_peer(args, "SSDlite320", 320)
        time_starts(models["small"]["int8"], args.video, args.workdir / "frame.jpg")
    if args.paper:
        ours = time_ours("paper", models["paper"], args.video, seconds)
        if args.peers:
            print_ratios(ours, "SSD300", time_peer(args, "SSD300", 300), ["JAX", "int8"])
    if args.a3net:
        time_ours("a3net", models["a3net"], full_hd(args.video, args.workdir / "1080p.mp4"), seconds, "--threads=1")


if __name__ == "__main__":
    main()
