"""Times every command and Python call on a small input and on one ten times its size, and prints a table.

    python benchmarks/commands.py VOC2007 VIDEO RUN WORKDIR

RUN is an SSOD run with VOC's classes. Each command starts a new process, after one untimed call that fills the
compilation cache, so its time is what a user waits from the second use on.
"""

import argparse
import itertools
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from ssod_jax.io.video import Video, VideoWriter

SMALL = 120
"""Images to evaluate or predict on, frames of video, or trials. A dataset has three times as many images."""
EXPERIMENT = """
from ssod_jax import preset as get_config

def sweep():
    return ({{"seed": seed}} for seed in range({}))
"""
PYTHON_CALL = "import ssod_jax, pathlib; ssod_jax.load('{}')(list(pathlib.Path('images').iterdir()))"
COMMANDS = {
    "inspect": "ssod inspect --data=data --sheet=sheet.png",
    "train, 10 steps and a validation": "ssod train --data=data --workdir=out/run --config.train.steps=10 "
    "--config.train.evaluations=1",
    "evaluate, run": "ssod evaluate run --data=data --out=out/scores",
    "evaluate, int8": "ssod evaluate int8.onnx --data=data --out=out/int8",
    "score": "ssod score out/int8/detections.json --data=data",
    "report": "ssod report run --data=data",
    "predict, run": "ssod predict run images --out=out/found",
    "predict, int8": "ssod predict int8.onnx images --out=out/found",
    "predict, int8, video": "ssod predict int8.onnx clip.mp4 --out=out/found",
    "sweep --dry-run": "ssod sweep seeds.py --workdir=out/sweep --data=data --dry-run",
    "`load` and a list, run": "python run",
    "`load` and a list, int8": "python int8.onnx",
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
    shutil.copytree(args.run, folder / "run")


def seconds(command: str, folder: Path) -> float:
    program, *words = command.split()
    words = ["-m", "ssod_jax", *words] if program == "ssod" else ["-c", PYTHON_CALL.format(*words)]
    start = time.perf_counter()
    if (done := subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)).returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def rows(args: argparse.Namespace) -> Iterator[str]:
    warm, *timed = folders = [args.workdir / name for name in ("warm", "small", "large")]
    for folder, count in zip(folders, (SMALL // 4, SMALL, 10 * SMALL), strict=True):
        write_inputs(folder, count, args)
    yield f"| export --int8 | {seconds('ssod export run --out=int8.onnx --int8', warm):.1f} | |"
    for folder in timed:
        shutil.copy(warm / "int8.onnx", folder)
    for name, command in COMMANDS.items():
        _, small, large = (seconds(command, folder) for folder in folders)
        yield f"| {name} | {small:.1f} | {large:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("voc", "video", "run", "workdir"):
        parser.add_argument(name, type=Path)
    print("| What | Small, s | Ten times as much, s |\n|---|---|---|")
    for row in rows(parser.parse_args()):
        print(row, flush=True)


if __name__ == "__main__":
    main()
