"""A3Net's time for a frame already in memory, merging included, from VGA to 8K.

taskset -c 0 python benchmarks/a3net_frames.py runs/gtsdb gtsdb/00601.ppm
"""

import argparse
import statistics
import time

import numpy as np
from figures import accept_record, record

import ssod_jax
from ssod_jax.io.images import read_image

SIZES = ((640, 480), (1280, 720), (1920, 1080), (3840, 2160), (7680, 4320))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a run folder or an exported file")
    parser.add_argument("image", help="repeated side by side to fill each frame, so that objects keep their size")
    parser.add_argument("--seconds", type=float, default=2.0, help="for each size")
    accept_record(parser)
    args = parser.parse_args()
    detector, image = ssod_jax.load(args.model), read_image(args.image)

    for width, height in SIZES:
        repeats = -(-height // image.shape[0]), -(-width // image.shape[1]), 1
        frame = np.ascontiguousarray(np.tile(image, repeats)[:height, :width])
        detector(frame)  # The first call may compile.
        times: list[float] = []
        while sum(times) < args.seconds or len(times) < 3:
            started = time.perf_counter()
            detector(frame)
            times.append(time.perf_counter() - started)
        ms = 1000 * statistics.median(times)
        row = {"Frame": f"{width}×{height}", "Median ms": round(ms, 1)}
        record(args.record, "a3net_frames", row | {"ms a megapixel": round(ms / (width * height / 1e6), 1)})


if __name__ == "__main__":
    main()
