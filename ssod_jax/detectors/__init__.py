"""The detector families. Each loads on first use, so that a loader worker imports only a family's sampler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ssod_jax.errors import unknown

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from ssod_jax.detectors.base import Builder, Detector
    from ssod_jax.nn.kernels.compute import Compute


def families() -> dict[str, Builder]:
    from ssod_jax.detectors.a3net.detector import build as build_a3net
    from ssod_jax.detectors.ssod.builder import build as build_ssod

    return {"ssod": build_ssod, "a3net": build_a3net}


def build_detector(config: ConfigDict, classes: Sequence[str], compute: Compute | None = None) -> Detector:
    """Without `compute`, the detector is set up for prediction on this platform."""
    from ssod_jax.nn.kernels.compute import for_platform

    builders = families()
    if config.detector not in builders:
        raise unknown("detector", config.detector, builders)
    compute = compute or for_platform(config.train.precision, training=False)
    return builders[config.detector](config, tuple(classes), compute)
