"""Times every command and Python call on a small input and on one ten times its size.

    python benchmarks/commands.py VOC2007 VIDEO RUN WORKDIR

RUN is an SSOD run with VOC's classes, or a ready-trained detector. Each command starts a new process, after one
untimed call that fills the caches, so its time is what a user waits from the second use on.
"""

import argparse
import itertools
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from figures import accept_record, record

from ssod_jax.io.video import Video, VideoWriter

SMALL, STARTS = 40, 5
"""Images to evaluate or predict on, frames of video, or trials; a dataset has three times as many images."""
EXPERIMENT = """
from ssod_jax import preset as get_config

def sweep():
    return ({{"seed": seed}} for seed in range({}))
"""
LOAD = "import ssod_jax, pathlib; ssod_jax.load('{}')(list(pathlib.Path('images').iterdir()))"
STARTING = {
    "JAX adds two numbers": "python import jax.numpy; jax.numpy.add(1, 2)",
    "`ssod --help`": "ssod --help",
    "`ssod predict RUN photo.jpg`": "ssod predict {run} photo.jpg",
    "`ssod predict int8.onnx photo.jpg`": "ssod predict ../int8.onnx photo.jpg",
}
COMMANDS = {
    "inspect": "ssod inspect --data=data --sheet=sheet.png",
    "evaluate, run": "ssod evaluate {run} --data=data --split=val --out=out/scores",
    "evaluate, int8": "ssod evaluate ../int8.onnx --data=data --split=val --out=out/int8",
    "score": "ssod score out/int8/detections.json --data=data",
    "report": "ssod report {run} --data=data --split=val --out=report.html",
    "predict --out, run": "ssod predict {run} images --out=out/found",
    "predict --labels, int8": "ssod predict ../int8.onnx images --out=out/labels --labels=coco",
    "predict --out, int8, video": "ssod predict ../int8.onnx clip.mp4 --out=out/found",
    "sweep --dry-run": "ssod sweep seeds.py --workdir=out/sweep --data=data --dry-run",
    "`load` and a list, run": f"python {LOAD.format('{run}')}",
    "`load` and a list, int8": f"python {LOAD.format('../int8.onnx')}",
}


def write_inputs(folder: Path, count: int, args: argparse.Namespace) -> None:
    stems = (args.voc / "ImageSets/Main/trainval.txt").read_text().split()[: 3 * count]
    for name in ("data/JPEGImages", "data/Annotations", "data/ImageSets/Main", "images"):
        (folder / name).mkdir(parents=True)
    for name in (
        f"{kind}/{stem}.{end}" for stem in stems for kind, end in (("JPEGImages", "jpg"), ("Annotations", "xml"))
    ):
        (folder / "data" / name).symlink_to(args.voc.resolve() / name)
    for split, part in (("val", stems[:count]), ("train", stems[count:])):
        (folder / f"data/ImageSets/Main/{split}.txt").write_text("\n".join(part))
    for stem in stems[:count]:
        shutil.copy(args.voc / f"JPEGImages/{stem}.jpg", folder / "images")
    with Video(args.video) as source:
        frames = list(itertools.islice(source, SMALL))
    with VideoWriter(folder / "clip.mp4", source.rate) as writer:
        for number, frame in zip(range(count), itertools.cycle(frames)):
            writer.write(frame._replace(time=number / source.rate))
    (folder / "seeds.py").write_text(EXPERIMENT.format(count))
    shutil.copy(args.voc / f"JPEGImages/{stems[0]}.jpg", folder / "photo.jpg")


def seconds(command: str, folder: Path, run: str) -> float:
    program, _, rest = command.format(run=Path(run).resolve() if Path(run).exists() else run).partition(" ")
    words = ["-m", "ssod_jax", *rest.split()] if program == "ssod" else ["-c", rest]
    start = time.perf_counter()
    if (done := subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)).returncode:
        sys.exit(done.stderr)
    return round(time.perf_counter() - start, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("voc", "video", "run", "workdir"):
        parser.add_argument(name, type=str if name == "run" else Path)
    accept_record(parser)
    args = parser.parse_args()
    warm, *_ = folders = [args.workdir / name for name in ("warm", "small", "large")]
    for folder, count in zip(folders, (SMALL, SMALL, 10 * SMALL), strict=True):
        write_inputs(folder, count, args)
    if not (args.workdir / "int8.onnx").exists():
        seconds("ssod export {run} --out=../int8.onnx --int8 --data=data", warm, args.run)
    for name, command in STARTING.items():
        median = statistics.median(seconds(command, warm, args.run) for _ in range(STARTS))
        record(args.record, "starting", {"What": name, "Seconds": median})
    for name, command in COMMANDS.items():
        _, small, large = (round(seconds(command, folder, args.run), 1) for folder in folders)
        record(args.record, "commands", {"What": name, f"{SMALL} inputs, s": small, f"{10 * SMALL} inputs, s": large})


if __name__ == "__main__":
    main()
