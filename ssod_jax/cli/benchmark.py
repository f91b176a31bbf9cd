"""`ssod benchmark`."""

import argparse
import dataclasses
import json
import math
import os
import time

import ssod_jax
from ssod_jax.cli.options import MODEL_HELP
from ssod_jax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("source", metavar="SOURCE", help="an image, a folder or a video")
    parser.add_argument("--seconds", type=float, default=5.0, help="how long to stream the source (default: 5)")
    parser.add_argument("--threads", type=int, metavar="N", help="keep the whole process to N cores (default: all)")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def keep_to_cores(count: int) -> None:
    """Threads inherit this, so it must come before any library starts its own."""
    if not hasattr(os, "sched_setaffinity"):
        raise UserError("--threads needs Linux.")
    cores = sorted(os.sched_getaffinity(0))
    if not 1 <= count <= len(cores):
        raise UserError(f"--threads must be from 1 to {len(cores)} on this machine.")
    os.sched_setaffinity(0, cores[:count])


def run(args: argparse.Namespace) -> None:
    if not 0 < args.seconds < math.inf:
        raise UserError("--seconds must be above 0.")
    if args.threads is not None:
        keep_to_cores(args.threads)
    from ssod_jax.inference.benchmark import measure
    from ssod_jax.io.media import find_media
    from ssod_jax.io.overlap import usable_cores

    files, start = find_media([args.source]), time.perf_counter()
    predictor = ssod_jax.load(args.model)
    load_seconds = time.perf_counter() - start
    speed = measure(predictor, files, args.seconds)
    if args.json:
        print(json.dumps(dataclasses.asdict(speed) | {"load_seconds": load_seconds, "cores": usable_cores()}))
        return

    def listed(milliseconds: dict[str, float]) -> str:
        return ", ".join(f"{name} {value:.1f} ms" for name, value in milliseconds.items())

    width, height = speed.frame_size
    print(f"Streamed    {speed.fps:.1f} fps ({speed.frames} frames, {width}×{height}, cores: {usable_cores()})")
    print(f"One by one  {speed.serial_fps:.1f} fps")
    print(f"  latency   {listed(speed.latency_ms)}")
    print(f"  stages    {listed(speed.stage_ms)}")
    print(f"Left out    loading {load_seconds:.2f} s, compiling and first calls {speed.compile_seconds:.2f} s")
