"""Packs a run as a ready-trained detector.

    python benchmarks/pack_ready.py RUN NAME [--out=FILE.safetensors] [--checkpoint=last] [--threshold=T]

Without --out the file goes into the package, and the commands then take NAME. They take the file's path too.
"""

import argparse
from pathlib import Path

from ssod_jax import Run
from ssod_jax.config.ready import FOLDER, SUFFIX
from ssod_jax.runs.packing import pack

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("name")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--checkpoint", default="best")
    parser.add_argument("--threshold", type=float, help="default: the one that validation chose")
    args = parser.parse_args()
    target = args.out or FOLDER / f"{args.name}{SUFFIX}"
    pack(Run.open(args.run), target, args.checkpoint, args.threshold)
    print(f"Wrote {target} ({target.stat().st_size / 1e6:.2f} MB).")
