"""`ssod train` at its defaults on sets of the kind that users bring, beside the scores published for them.

    python benchmarks/own_data.py runs/own --aquarium FOLDER --football FOLDER --cable FOLDER

Each folder is the set's YOLO export from Roboflow. A run starts with an empty compilation cache, and its minutes are
the whole command's. The last checkpoint is scored, so val chooses nothing. A set already in WORKDIR is not run again.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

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
    return json.loads(subprocess.run(evaluate, check=True, stdout=subprocess.PIPE).stdout) | {"minutes": taken}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workdir", type=Path)
    for name in PUBLISHED:
        parser.add_argument(f"--{name}", type=Path, metavar="FOLDER")
    parser.add_argument("--minutes", type=float, default=10, help="0 leaves the length to the defaults")
    args = parser.parse_args()
    shares = []
    for name, (peer, ap50, ap) in PUBLISHED.items():
        saved = args.workdir / f"{name}.json"
        if getattr(args, name) and not saved.exists():
            saved.write_text(json.dumps(measure(getattr(args, name), args.workdir / name, args.minutes)))
        if saved.exists():
            ours = json.loads(saved.read_text())
            shares.append(100 * ours["coco_ap"] / ap)
            print(
                f"{name}: {100 * ours['coco_ap50']:.1f} AP50, {100 * ours['coco_ap']:.1f} AP in {ours['minutes']:.1f} "
                f"minutes; {shares[-1]:.0%} of the AP of {peer} ({ap50}, {ap})"
            )
            print("  AP50:", *(f"{label} {100 * value:.1f}" for label, value in ours["by_class"]["coco_ap50"].items()))
    if shares:
        print(f"Mean share of the published AP: {statistics.mean(shares):.0%}")


if __name__ == "__main__":
    main()
