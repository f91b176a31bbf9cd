"""Frames a second as the SSOD paper counts them: from reading each frame to its final detections."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ssod_jax.inference.predictor import Predictor
from ssod_jax.io.media import Media, Picture, pictures_in
from ssod_jax.types import ImageSource

STAGES = ("read", "resize", "network", "merge")
PERCENTILES = (50, 90, 99)


@dataclass(frozen=True)
class Speed:
    fps: float
    """Of a stream, whose stages overlap."""
    frames: int
    frame_size: tuple[int, int]
    """The first frame's width and height."""
    compile_seconds: float
    """The first calls, which `fps` leaves out."""
    serial_fps: float
    """With each frame finished before the next is read, as are the latencies and stages."""
    latency_ms: dict[str, float]
    stage_ms: dict[str, float]


def _endless(files: Sequence[Media | ImageSource], predictor: Predictor) -> Iterator[Picture]:
    for file in itertools.cycle(files):
        yield from pictures_in([file], predictor.spec.pixel_range) if isinstance(file, Media) else [Picture(file)]


def _lasting(pictures: Iterable[Picture], seconds: float, batch_size: int = 1) -> Iterator[Picture]:
    """Ends with the first whole batch after the time is up."""
    end = time.perf_counter() + seconds
    for count, picture in enumerate(pictures, 1):
        yield picture
        if count % batch_size == 0 and time.perf_counter() > end:
            return


def _stage_seconds(predictor: Predictor, pictures: Iterable[Picture]) -> Iterator[np.ndarray]:
    marks = [time.perf_counter()]
    for picture in pictures:
        image = picture.read()
        marks.append(time.perf_counter())
        pixels = predictor.spec.input.prepare(image)
        marks.append(time.perf_counter())
        (candidates,) = predictor.candidates([pixels])
        marks.append(time.perf_counter())
        predictor.detections(candidates, image.shape[1], image.shape[0])
        yield np.diff([*marks, time.perf_counter()])
        marks = [time.perf_counter()]


def measure(predictor: Predictor, files: Sequence[Media | ImageSource], seconds: float) -> Speed:
    """Streams the files, over again if need be, for `seconds`, and then takes them one by one for half as long."""
    first = next(_endless(files, predictor)).read()
    start = time.perf_counter()
    predictor(first)
    predictor([first] * max(predictor.batch_size, 2))
    compile_seconds = time.perf_counter() - start

    start = time.perf_counter()
    frames = sum(1 for _ in predictor.detect(_lasting(_endless(files, predictor), seconds, predictor.batch_size)))
    fps = frames / (time.perf_counter() - start)

    stages = 1000 * np.array(list(_stage_seconds(predictor, _lasting(_endless(files, predictor), seconds / 2))))
    latencies = stages.sum(axis=1)
    return Speed(
        fps=fps,
        frames=frames,
        frame_size=(first.shape[1], first.shape[0]),
        compile_seconds=compile_seconds,
        serial_fps=float(1000 / latencies.mean()),
        latency_ms={f"p{share}": float(np.percentile(latencies, share)) for share in PERCENTILES},
        stage_ms=dict(zip(STAGES, stages.mean(axis=0).tolist(), strict=True)),
    )
