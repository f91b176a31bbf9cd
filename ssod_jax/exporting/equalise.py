"""Rescales channels so that they fill one 8-bit range alike, without changing what the network computes.

A map is quantised with a single scale, so a few strong channels would leave the rest a handful of levels. Dividing a
channel where it is made, and multiplying where it is read, cancels out through ReLUs, sums and resizing.
"""

from collections.abc import Iterable

import numpy as np
import onnx
import onnx_ir as ir
from jaxtyping import Float, Int, UInt8
from scipy.cluster.hierarchy import DisjointSet

from ssod_jax.exporting.rewrites import array_of, constant
from ssod_jax.inference.onnx import INPUT, import_onnxruntime, session_options
from ssod_jax.io.overlap import usable_cores

Peaks = dict[str, Float[np.ndarray, " c"]]
"""By a map's name, each channel's greatest magnitude."""

KEEP_SCALE = ("Relu", "LeakyRelu", "MaxPool", "Resize", "Slice")
STRENGTH = 0.75
"""At 1 all channels would reach the same peak, and the unevenness would move wholly into the weights."""
MOST_GAIN = 32
"""A channel that was nearly silent on the calibration images may yet be loud on others."""
FIXED = 0
"""Stands for every channel whose scale matters to something."""


def channel_peaks(model: onnx.ModelProto, inputs: Iterable[UInt8[np.ndarray, "1 h w c"]]) -> Peaks:
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    ends = {output.name for output in model.graph.output}
    names = [node.output[0] for node in model.graph.node if node.output[0] not in ends]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = import_onnxruntime().InferenceSession(probe.SerializeToString(), session_options(usable_cores()))
    peaks: Peaks = {}
    for images in inputs:
        for name, values in zip(names, session.run(names, {INPUT: images}), strict=True):
            if values.ndim == 4 and len(peak := np.abs(values).max(axis=(0, 2, 3))) == len(peaks.get(name, peak)):
                peaks[name] = np.maximum(peak, peaks.get(name, 0))
    return peaks


def _tied_channels(graph: ir.Graph, peaks: Peaks) -> dict[ir.Value, Int[np.ndarray, " c"]]:
    """Numbers the channels of the maps that can be rescaled. Those of one number must change together."""
    numbers: dict[ir.Value, np.ndarray] = {}
    ties = DisjointSet([FIXED])

    def tie(these: np.ndarray, those: np.ndarray | int) -> None:
        for pair in np.broadcast(these, those):
            ties.merge(*pair)

    for node in graph:
        output, maps = node.outputs[0], [numbers[value] for value in node.inputs if value in numbers]
        first, whole = numbers.get(node.inputs[0]), len(maps) == len(node.inputs)  # type: ignore[arg-type]
        channels_out = len(peaks.get(output.name or "", ()))
        if node.op_type == "Conv":
            numbers[output] = len(ties) + np.arange(channels_out)
            for number in numbers[output]:
                ties.add(number)
        elif node.op_type in KEEP_SCALE and first is not None and len(first) == channels_out:
            numbers[output] = first
        elif node.op_type == "Add" and whole and len(maps[0]) == len(maps[1]):
            tie(numbers.setdefault(output, maps[0]), maps[1])
        elif node.op_type == "Concat" and whole and node.attributes.get_int("axis") == 1:
            numbers[output] = np.concatenate(maps)
        elif node.op_type == "Mul" and len(maps) == 1 and len(maps[0]) == channels_out:
            numbers[output] = maps[0]
        else:
            for channels in maps:
                tie(channels, FIXED)
    for output in numbers.keys() & set(graph.outputs):
        tie(numbers[output], FIXED)
    roots = np.array([FIXED if ties.connected(number, FIXED) else ties[number] for number in range(len(ties))])
    return {value: roots[channels] for value, channels in numbers.items()}


def equalise(graph: ir.Graph, peaks: Peaks) -> None:
    """Every convolution ends up with its own weights, as ONNX Runtime needs of those in int8."""
    numbers = _tied_channels(graph, peaks)
    fill = np.zeros(1 + max(channels.max() for channels in numbers.values()))
    for value, channels in numbers.items():
        if any(node.op_type != "Relu" for node in value.consumers()):  # A ReLU joins the layer before it.
            peak = peaks[value.name or ""]
            np.maximum.at(fill, channels, peak / max(peak.max(), 1e-12))
    gains = np.minimum(np.maximum(fill, 1e-6) ** -STRENGTH, MOST_GAIN).astype(np.float32)
    gains[FIXED] = 1
    for node in [node for node in graph if node.op_type == "Conv"]:
        kernel, *bias = (np.asarray(array_of(value)) for value in node.inputs[1:])
        read, made = (gains[numbers.get(value, [FIXED])] for value in (node.inputs[0], node.outputs[0]))  # type: ignore[arg-type]
        read = read[:, None] if node.attributes.get_int("group", 1) > 1 else read[None]
        scaled = [kernel * (made[:, None] / read)[..., None, None], *(array * made for array in bias)]
        for place, array in enumerate(scaled, 1):
            node.replace_input_with(place, constant(graph, array))
