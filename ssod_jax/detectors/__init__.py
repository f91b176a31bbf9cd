"""The detector families. Each loads on first use, so that a loader worker imports only a family's sampler."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from ssod_jax.detectors.base import Detector
    from ssod_jax.nn.kernels.compute import Compute


def build_detector(config: ConfigDict, classes: Sequence[str], compute: Compute | None = None) -> Detector:
    """Without `compute`, the detector is set up for prediction on this platform.

    >>> import jax, numpy as np, ssod_jax
    >>> detector = build_detector(ssod_jax.preset("ssod_small"), ["cat", "dog"])
    >>> images = np.zeros((1, 64, 64, 3), np.uint8)
    >>> outputs, variables = jax.eval_shape(detector.module.init_with_output, jax.random.key(0), images)
    >>> sorted(variables["params"])
    ['backbone', 'hourglass', 'prediction', 'segmentation']
    >>> {name: array.shape[-1] for name, array in jax.eval_shape(detector.decode, outputs).items()}
    {'boxes': 4, 'scores': 2}
    """
    import msgspec

    from ssod_jax.backend import compiling
    from ssod_jax.data.depth import checked_pixel_range
    from ssod_jax.detectors.auto import without_data
    from ssod_jax.nn.kernels.compute import for_platform
    from ssod_jax.registry import DETECTORS

    compiling.start()
    compute = compute or for_platform(config.train.precision, training=False)
    detector = DETECTORS.chosen(config)(config=without_data(config), classes=tuple(classes), compute=compute)
    pixel_range = checked_pixel_range(config.data.pixel_range)
    return replace(detector, spec=msgspec.structs.replace(detector.spec, pixel_range=pixel_range))
