"""A detector's normalisation, network and decoding as an ONNX graph."""

import jax
import numpy as np
import onnx
from jax2onnx import to_onnx
from jaxtyping import Array, UInt8

from ssod_jax.detectors.base import Detector, Variables
from ssod_jax.export.simplify import simplify
from ssod_jax.runs.forward import candidates
from ssod_jax.runtime.description import Stretch
from ssod_jax.runtime.onnx import INPUT, OUTPUTS

OPSET = 19


def trace(detector: Detector, variables: Variables) -> onnx.ModelProto:
    """For one image at a time. A network that slides takes any height and width."""
    needs, weights = detector.description.input, jax.device_get(variables)
    sides = (needs.size, needs.size) if isinstance(needs, Stretch) else ("height", "width")

    def forward(images: UInt8[Array, "1 h w c"]) -> tuple[Array, ...]:
        found = candidates(detector, weights, images)
        return tuple(found[name] for name in OUTPUTS)

    images = jax.ShapeDtypeStruct((1, *sides, needs.channels), np.uint8)
    names = {"model_name": "ssod_jax", "input_names": [INPUT], "output_names": OUTPUTS}
    return simplify(to_onnx(forward, [images], opset=OPSET, return_mode="ir", **names))
