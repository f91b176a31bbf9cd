"""`ssod train` at its defaults on sets of the kind that users bring, beside the scores published for them.

    python benchmarks/own_data.py runs/own --aquarium FOLDER --football FOLDER --cable FOLDER

Each folder is the set's YOLO export from Roboflow. A run starts with an empty compilation cache, and its minutes are
the whole command's. The last checkpoint is scored, so val chooses nothing. A set already in WORKDIR is not run again.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from figures import accept_record, points, record

SSOD = [sys.executable, "-m", "ssod_jax"]
PUBLISHED = {
    "aquarium": ("YOLO11l", 74.6, 45.9),
    "football": ("YOLOv8x", 81.1, 56.7),
    "cable": ("YOLOv8n", 89.3, 41.0),
}
"""The detector, which started from COCO's weights, and its AP50 and AP on val."""


def measure(data: Path, folder: Path, minutes: float) -> dict:
    folder.mkdir(parents=True)  # What an interrupted run left would give the next a head start.
    train = [*SSOD, "train", f"--data={data}", f"--workdir={folder / 'run'}", f"--config.train.minutes={minutes}"]
    start = time.monotonic()
    subprocess.run(train, check=True, env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")})
    taken = (time.monotonic() - start) / 60
    evaluate = [*SSOD, "evaluate", folder / "run", "--split=val", "--checkpoint=last", "--no-masks", "--json"]
    steps = json.loads((folder / "run/summary.json").read_text())["step"]
    return json.loads(subprocess.check_output(evaluate)) | {"minutes": taken, "steps": steps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workdir", type=Path)
    for name in PUBLISHED:
        parser.add_argument(f"--{name}", type=Path, metavar="FOLDER")
    parser.add_argument("--minutes", type=float, default=10, help="0 leaves the length to the defaults")
    accept_record(parser)
    args = parser.parse_args()
    for name, (peer, ap50, ap) in PUBLISHED.items():
        saved = args.workdir / f"{name}.json"
        if getattr(args, name) and not saved.exists():
            saved.write_text(json.dumps(measure(getattr(args, name), args.workdir / name, args.minutes)))
        if saved.exists():
            ours = json.loads(saved.read_text())
            print("AP50:", *(f"{label} {points(value)}" for label, value in ours["by_class"]["coco_ap50"].items()))
            row = {"Set": name.title(), "Steps": ours["steps"], "AP50": points(ours["coco_ap50"])}
            row |= {"AP": points(ours["coco_ap"]), "Published, from COCO's weights": f"{peer}: {ap50} AP50, {ap} AP"}
            record(args.record, "own_data", row | {"Share of its AP": f"{row['AP'] / ap:.0%}"})


if __name__ == "__main__":
    main()
