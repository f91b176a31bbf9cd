"""A detector's network as the forward function of a predictor."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, UInt8

from ssod_jax.backend.compiling import jit, rows_per_device
from ssod_jax.backend.devices import Layout
from ssod_jax.detectors.base import Detector, Variables
from ssod_jax.inference.predictor import Predictor
from ssod_jax.inference.spec import ModelSpec


def candidates(
    detector: Detector, variables: Variables, images: UInt8[Array, "b h w c"], maps: bool = False
) -> dict[str, Array]:
    """Pure: what `jit` and the exporter trace."""
    outputs = detector.module.apply(variables, images, train=False)
    return detector.decode(outputs) | (detector.maps(outputs) if maps else {})


class CompiledNetwork:
    """Compiled once for any number of sets of weights, over this host's devices."""

    def __init__(self, detector: Detector) -> None:
        self.layout = Layout(jax.local_devices())
        self.compiled = jit(candidates, detector, static_argnames="maps")

    def predictor(self, variables: Variables, spec: ModelSpec) -> Predictor:
        variables = self.layout.replicate(variables)

        def forward(images: UInt8[np.ndarray, "b h w c"], maps: bool = False) -> dict[str, Any]:
            rows, spare = len(images), -len(images) % self.layout.size
            if spare:
                images = np.concatenate([images, images[:1].repeat(spare, axis=0)])
            found = self.compiled(variables, jax.device_put(images, self.layout.by_row), maps=maps)
            return {key: np.asarray(value)[:rows] for key, value in found.items()} if spare else found

        return Predictor(forward, spec, batch_size=rows_per_device() * self.layout.size)


def predictor_of(detector: Detector, variables: Variables) -> Predictor:
    """For variables from a loop of your own."""
    return CompiledNetwork(detector).predictor(variables, detector.spec)
