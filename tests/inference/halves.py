"""A model simple enough to predict by eye, and videos to run it on."""

from fractions import Fraction

import av
import numpy as np
import onnx
import PIL.Image

from ssod_jax.inference.inputs import Stretch
from ssod_jax.inference.merging import Nms
from ssod_jax.inference.onnx import metadata
from ssod_jax.inference.spec import ModelSpec

HALVES = ModelSpec(classes=("red", "green", "<b>=blue"), input=Stretch(8), merge=Nms(0.5), metric="voc12_map")
GRAPH = """
<ir_version: 9, opset_import: ["": 19]>
halves (uint8[1, 8, 8, 3] images) => (float[1, 2, 4] boxes, float[1, 2, 3] scores) {
    boxes = Constant<value = float[1, 2, 4] {0, 0, 4, 8, 4, 0, 8, 8}>()
    shape = Constant<value = int64[5] {1, 8, 2, 4, 3}>()
    axes = Constant<value = int64[2] {1, 3}>()
    white = Constant<value = float {255}>()
    pixels = Cast<to = 1>(images)
    split = Reshape(pixels, shape)
    means = ReduceMean<keepdims = 0>(split, axes)
    scores = Div(means, white)
}
"""


def write_model(path, properties=None):
    """Its candidates are the left and right halves of the image, and its scores their mean colours."""
    model = onnx.parser.parse_model(GRAPH)
    onnx.helper.set_model_props(model, metadata(HALVES) if properties is None else properties)
    onnx.save(model, path)
    return path


def red_left(height=48, width=64):
    image = np.zeros((height, width, 3), np.uint8)
    image[:, : width // 2, 0] = 255
    return image


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(red_left() if image is None else image).save(path, **options)
    return path


def write_video(path, count=30, rate=Fraction(30000, 1001), rotation=0, ticks=None):
    """Red on the left as stored, with noise so that every frame takes room in the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    noise = np.random.default_rng(0).integers(0, 40, (count, 48, 64, 3), np.uint8)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream("h264", rate, {"crf": "10", "bf": "0"}, width=64, height=48, pix_fmt="yuv420p")
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(np.maximum(red_left(), noise[number]), format="rgb24")
            frame.pts = ticks[number] if ticks else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path
