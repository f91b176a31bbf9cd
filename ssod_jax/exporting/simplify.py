"""From a literal translation of the network to a lean graph of standard operators."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxruntime
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass, ShapeInferencePass

from ssod_jax.exporting.rewrites import gathers_to_resizes, normalise_by_rows, norms_to_convolutions, pad_inside_pools
from ssod_jax.inference.onnx import session_options
from ssod_jax.io.overlap import usable_cores


def fold(model: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX Runtime's portable rewrites: constants are computed, transposes cancel, BatchNorm joins its convolution."""
    options = session_options(usable_cores())
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder) / "folded.onnx")
        onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        folded = onnx.load(options.optimized_model_filepath)
    del folded.opset_import[:]  # It declares every vendor's operators, though it uses none.
    folded.opset_import.extend(model.opset_import)
    return folded


def with_shapes(model: onnx.ModelProto) -> ir.Model:
    """The rewrites need each value's shape to see whether they fit."""
    return ShapeInferencePass(strict_mode=False)(ir.from_proto(model)).model


def rewrite(model: ir.Model, *changes: Callable[[ir.Graph], None]) -> onnx.ModelProto:
    for change in changes:
        change(model.graph)
    RemoveUnusedNodesPass()(model)  # The segmentation branch, above all.
    NameFixPass()(model)
    proto = ir.to_proto(model)
    del proto.graph.value_info[:]  # jax2onnx leaves some shapes as they were before it moved a transpose.
    return proto


def simplify(model: ir.Model) -> onnx.ModelProto:
    folded = with_shapes(fold(rewrite(model, gathers_to_resizes)))
    # Transposes cancel last, and only then do biases and paddings meet the layers that can absorb them.
    return fold(rewrite(folded, pad_inside_pools, normalise_by_rows, norms_to_convolutions))
