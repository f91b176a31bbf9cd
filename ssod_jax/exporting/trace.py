"""A detector's normalisation, network and decoding as an ONNX graph."""

import jax
import numpy as np
import onnx
from jax2onnx import to_onnx
from jaxtyping import Array, UInt8

from ssod_jax.detectors.base import Detector, Variables
from ssod_jax.detectors.forward import candidates
from ssod_jax.exporting.simplify import simplify
from ssod_jax.inference.onnx import INPUT, OUTPUTS

OPSET = 19


def trace(detector: Detector, variables: Variables) -> onnx.ModelProto:
    """For one image at a time. A network that slides takes any height and width."""
    weights = jax.device_get(variables)

    def forward(images: UInt8[Array, "1 h w c"]) -> tuple[Array, ...]:
        found = candidates(detector, weights, images)
        return tuple(found[name] for name in OUTPUTS)

    images = jax.ShapeDtypeStruct((1, *detector.spec.input.exported_shape), np.uint8)
    names = {"model_name": "ssod_jax", "input_names": [INPUT], "output_names": OUTPUTS}
    model = simplify(to_onnx(forward, [images], opset=OPSET, return_mode="ir", **names))
    for side, name in zip(model.graph.input[0].type.tensor_type.shape.dim[1:], ("height", "width"), strict=False):
        if side.dim_param:  # Pixels short of a further window are left out by the convolutions themselves.
            side.dim_param = name
    return model
