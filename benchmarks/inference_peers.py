"""Times one peer for `inference.py`, in an environment with torchvision, ultralytics, onnx and onnxruntime.

Reading and resizing count, and the weights are random. YOLO26n needs no NMS: its graph ends in its best detections.
The SSDs are spared theirs, which can only flatter them.
"""

import argparse
import itertools
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock

os.environ.update(ORT_DISABLE_TELEMETRY="1", YOLO_OFFLINE="true")

import cv2
import numpy as np
import onnxruntime
import torch
from onnxruntime import quantization

Network = Callable[[np.ndarray], object]
CORES = len(os.sched_getaffinity(0))


class BareSsd(torch.nn.Module):
    """A torchvision SSD without its resizing, box decoding and NMS."""

    def __init__(self, name: str) -> None:
        from torchvision.models import get_model

        super().__init__()
        whole = get_model(name, weights=None, weights_backbone=None, num_classes=21)
        self.backbone, self.head = whole.backbone, whole.head

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = self.head([*self.backbone(images).values()])
        return outputs["cls_logits"], outputs["bbox_regression"]


def yolo() -> torch.nn.Module:
    from ultralytics import YOLO

    model = YOLO("yolo26n.yaml").model
    model.end2end = True
    return model.fuse(verbose=False)


PEERS: dict[str, Callable[[], torch.nn.Module]] = {
    "SSD300": lambda: BareSsd("ssd300_vgg16"),
    "SSDlite320": lambda: BareSsd("ssdlite320_mobilenet_v3_large"),
    "YOLO26n": yolo,
}


def frames(video: str) -> Iterator[np.ndarray]:
    while True:
        capture = cv2.VideoCapture(video)
        while (frame := capture.read()[1]) is not None:
            yield frame


def as_input(frame: np.ndarray, size: int) -> np.ndarray:
    return cv2.dnn.blobFromImage(frame, 1 / 255, (size, size), swapRB=True)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, video: str, size: int) -> None:
        self.feeds = ({"images": as_input(frame, size)} for frame in itertools.islice(frames(video), 8))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def frames_a_second(network: Network, video: str, size: int, seconds: float, lanes: int = 1) -> float:
    """Each lane is a thread that takes the next frame and runs it."""
    source, reading = frames(video), Lock()

    def step() -> None:
        with reading:
            frame = next(source)
        network(as_input(frame, size))

    def lane(_: int) -> int:
        done = 0
        while time.perf_counter() < start + seconds:
            step()
            done += 1
        return done

    step()
    start = time.perf_counter()
    with ThreadPoolExecutor(lanes) as pool:
        return sum(pool.map(lane, range(lanes))) / (time.perf_counter() - start)


def through_onnx(model: Path, threads: int) -> Network:
    options = onnxruntime.SessionOptions()
    if "avx512_vnni" not in Path("/proc/cpuinfo").read_text():  # As for our files, or the products overflow.
        options.add_session_config_entry("session.x64quantprecision", "1")
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    wanted = [session.get_outputs()[0].name]
    return lambda images: session.run(wanted, {"images": images})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("size", type=int)
    parser.add_argument("video")
    parser.add_argument("seconds", type=float)
    args = parser.parse_args()
    torch.set_num_threads(CORES)
    module = PEERS[args.peer]().eval()

    @torch.no_grad()
    def eager(images: np.ndarray) -> object:
        return module(torch.from_numpy(images))

    trial = args.video, args.size, args.seconds
    figures = {"PyTorch": [None, frames_a_second(eager, *trial)]}
    with tempfile.TemporaryDirectory() as folder:
        whole, small = Path(folder, "float32.onnx"), Path(folder, "int8.onnx")
        torch.onnx.export(module, torch.zeros(1, 3, args.size, args.size), whole, input_names=["images"], dynamo=False)
        quantization.quantize_static(
            whole,
            small,
            Calibration(args.video, args.size),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        for model in whole, small:
            streamed = frames_a_second(through_onnx(model, 1), *trial, lanes=CORES)
            figures[f"ONNX, {model.stem}"] = [streamed, frames_a_second(through_onnx(model, CORES), *trial)]
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
