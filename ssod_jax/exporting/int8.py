"""Static 8-bit quantisation of a network's body."""

import copy
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from jaxtyping import UInt8
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import add_pre_process_metadata

from ssod_jax.exporting.equalise import channel_peaks, equalise
from ssod_jax.exporting.rewrites import split_last_layers, stem_on_blocks
from ssod_jax.exporting.simplify import rewrite, with_shapes
from ssod_jax.inference.onnx import INPUT

Inputs = Sequence[UInt8[np.ndarray, "1 h w c"]]

NORMALISING = ("Sqrt", "Div", "Reciprocal")
"""These magnify small values, and would magnify the rounding of anything before them."""


class _Feeds(quantization.CalibrationDataReader):
    def __init__(self, inputs: Inputs) -> None:
        self.feeds = ({INPUT: images} for images in inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def _upstream(graph: onnx.GraphProto, ends: Iterable[onnx.NodeProto]) -> set[str]:
    """The values that `ends` depend on."""
    values = {name for node in ends for name in node.input}
    for node in reversed(graph.node):
        if values.intersection(node.output):
            values.update(node.input)
    return values


def _downstream(graph: onnx.GraphProto, starts: Iterable[onnx.NodeProto]) -> set[str]:
    """The values that `starts` make, and all that depend on them."""
    values = {name for node in starts for name in node.output}
    for node in graph.node:
        if values.intersection(node.input):
            values.update(node.output)
    return values


def _dense_convolutions(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Those that come before any choice of candidates."""
    later = _downstream(graph, (node for node in graph.node if node.op_type == "TopK"))
    return [node for node in graph.node if node.op_type == "Conv" and node.output[0] not in later]


def body(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that 8 bits suit: from the first convolution after any normalisation up to the last convolutions.

    Those last are a small output layer, or the identity that `split_last_layers` puts after a costly one. There the
    channels are on their own scales again, and rounding would go straight into scores and boxes.
    """
    convolutions = _dense_convolutions(graph)
    hidden = _upstream(graph, convolutions)
    raw = _upstream(graph, (node for node in graph.node if node.op_type in NORMALISING and node.output[0] in hidden))
    chosen = hidden & _downstream(graph, (node for node in convolutions if node.output[0] not in raw))
    return [node for node in graph.node if node.output[0] in chosen]


def _later_hidden_layers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Of what follows a choice of candidates, only these: the rest is cheap, or moves boxes by a pixel."""
    convolutions, dense = [node for node in graph.node if node.op_type == "Conv"], _dense_convolutions(graph)
    hidden = _upstream(graph, convolutions)
    return [node for node in convolutions if node not in dense and node.output[0] in hidden]


def _prepared(model: onnx.ModelProto, inputs: Inputs) -> onnx.ModelProto:
    hidden = _upstream(model.graph, _dense_convolutions(model.graph))
    model = rewrite(with_shapes(model), partial(split_last_layers, hidden=hidden))
    model = rewrite(with_shapes(model), partial(equalise, peaks=channel_peaks(model, inputs)), stem_on_blocks)
    add_pre_process_metadata(model)
    return model


def quantise(model: onnx.ModelProto, inputs: Inputs, folder: Path) -> list[Path]:
    """Writes two files. In both, weights get a scale for each channel.

    In the first, a map's range is the widest that it reaches on `inputs`. In the second it is that of an average
    input, which gives finer steps but clips what is rare. Either may be the closer to float32.
    """
    model, targets = _prepared(model, inputs), [folder / "widest.onnx", folder / "average.onnx"]
    for target, average in zip(targets, (False, True), strict=True):
        quantization.quantize_static(
            copy.deepcopy(model),
            target,
            _Feeds(inputs),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_quantize=list({node.name for node in (*body(model.graph), *_later_hidden_layers(model.graph))}),
            extra_options={"CalibMovingAverage": average},
        )
    return targets
