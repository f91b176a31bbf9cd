"""The shape of a pyramid: its layers, the window that they add up to, and what they cost."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ssod_jax.errors import UserError


class Layer(NamedTuple):
    window: int
    stride: int
    widths: tuple[int, ...]
    """The layers of the fully connected kernel. With only one, the kernel is an ordinary linear filter."""


def total_stride(layers: Sequence[Layer]) -> int:
    return math.prod(layer.stride for layer in layers)


def total_window(layers: Sequence[Layer]) -> int:
    """The side of the patch that gives exactly one output, with no pixel left over at any layer."""
    side = 1
    for layer in reversed(layers):
        side = layer.window + (side - 1) * layer.stride
    return side


def multiplications(layers: Sequence[Layer]) -> int:
    """For one patch, before the output layer."""
    total, side, channels = 0, total_window(layers), 1
    for layer in layers:
        side = (side - layer.window) // layer.stride + 1
        inputs = (channels * layer.window**2, *layer.widths[:-1])
        total += side**2 * sum(a * b for a, b in zip(inputs, layer.widths, strict=True))
        channels = layer.widths[-1]
    return total


def parse_layers(rows: Sequence[Sequence[int]], patch: int, keys: tuple[str, str]) -> tuple[Layer, ...]:
    """Reads rows of `(window, stride, width, ...)`, which must tile the patch. `keys` names both in the config."""

    def is_layer(row: object) -> bool:
        return isinstance(row, tuple | list) and len(row) >= 3 and all(isinstance(n, int) and n > 0 for n in row)

    if not rows or not all(map(is_layer, rows)):
        raise UserError(f"{keys[0]} takes rows of positive whole numbers, (window, stride, width, ...), not {rows}.")
    layers = tuple(Layer(window, stride, tuple(widths)) for window, stride, *widths in rows)
    if any(layer.stride > layer.window for layer in layers):
        raise UserError(f"{keys[0]} has a stride larger than its window, which would skip pixels.")
    if total_window(layers) != patch:
        raise UserError(f"{keys[0]} tile a patch of {total_window(layers)} pixels, but {keys[1]} is {patch}.")
    return layers
