"""A3Net's central claim: at a large stride, do fully connected kernels beat linear ones of equal cost?

`--data` is a recognition dataset with a test split, such as GTSRB.
"""

from collections.abc import Iterator
from pathlib import Path

from ml_collections import ConfigDict

from ssod_jax.config.overrides import load_config
from ssod_jax.detectors.a3net.layers import Layer, multiplications
from ssod_jax.sweeps import Report

BUDGET = 1_000_000
"""Multiplications an image, before the output layer."""
LEVELS = {
    8: ((16, 8), (3, 1)),
    2: ((4, 2), (3, 2), (3, 2), (3, 1)),
}
"""By the first level's stride, the windows and strides that tile 32 pixels."""
DEPTHS = {"linear": 1, "fully connected": 2}


def layers_within_budget(stride: int, depth: int) -> tuple[tuple[int, ...], ...]:
    """Widths grow with the level, and are scaled together until the cost is nearest the budget."""

    def layers(width: float) -> list[Layer]:
        return [Layer(*level, (round(width * n),) * depth) for n, level in enumerate(LEVELS[stride], 1)]

    best = min((layers(n / 4) for n in range(16, 1200)), key=lambda layers: abs(multiplications(layers) - BUDGET))
    return tuple((layer.window, layer.stride, *layer.widths) for layer in best)


VARIANTS = {
    f"{kind}, stride {stride}": {"recognition.layers": layers_within_budget(stride, depth)}
    for stride in LEVELS
    for kind, depth in DEPTHS.items()
}
REPORT = Report(split="test", names=VARIANTS)


def get_config() -> ConfigDict:
    config = load_config(Path(__file__).parents[1] / "configs" / "a3net_gtsrb.py")
    config.train.epochs = 3.0
    return config


def sweep() -> Iterator[dict]:
    for seed in range(3):
        for variant in VARIANTS.values():
            yield variant | {"seed": seed}
