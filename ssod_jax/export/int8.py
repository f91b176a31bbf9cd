"""Static 8-bit quantisation of a network's body."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from jaxtyping import UInt8
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import add_pre_process_metadata

from ssod_jax.export.rewrites import stem_on_blocks, unshare_kernels
from ssod_jax.export.simplify import rewrite, with_shapes
from ssod_jax.runtime.onnx import INPUT

NORMALISING = ("Sqrt", "Div", "Reciprocal")
"""These magnify small values, and would magnify the rounding of anything before them."""


class _Feeds(quantization.CalibrationDataReader):
    def __init__(self, inputs: Iterable[UInt8[np.ndarray, "1 h w c"]]) -> None:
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


def body(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that 8 bits suit: from the first convolution after any normalisation up to the last convolutions.

    Rounding in those last, or in the decoding, would go straight into scores and boxes.
    """
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    hidden = _upstream(graph, convolutions)
    raw = _upstream(graph, (node for node in graph.node if node.op_type in NORMALISING and node.output[0] in hidden))
    chosen = hidden & _downstream(graph, (node for node in convolutions if node.output[0] not in raw))
    return [node for node in graph.node if node.output[0] in chosen]


def quantise(
    model: onnx.ModelProto, inputs: Iterable[UInt8[np.ndarray, "1 h w c"]], target: Path, last_layers: bool = False
) -> None:
    """Weights get a scale for each channel, and activations the range that they reach on `inputs`."""
    model = rewrite(with_shapes(model), stem_on_blocks, *[unshare_kernels] * last_layers)
    nodes = body(model.graph)
    if last_layers:
        made = {node.output[0] for node in nodes}
        nodes += [node for node in model.graph.node if node.op_type == "Conv" and node.input[0] in made]
    add_pre_process_metadata(model)
    quantization.quantize_static(
        model,
        target,
        _Feeds(inputs),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        nodes_to_quantize=list({node.name for node in nodes}),
    )
