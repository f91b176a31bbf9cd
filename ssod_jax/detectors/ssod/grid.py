"""Where the cells of the pyramid's levels lie in the input."""

import math

import numpy as np
from jaxtyping import Float

FINEST_STRIDE = 8


def level_sides(image_size: int, levels: int) -> tuple[int, ...]:
    """Cells along a side, finest level first: 38, 19, 10, 5 and 3 for 300 pixels."""
    return tuple(math.ceil(image_size / (FINEST_STRIDE * 2**level)) for level in range(levels))


def cell_centres(image_size: int, side: int) -> Float[np.ndarray, "side*side 2"]:
    """(x, y) in pixels, row by row."""
    along = (np.arange(side, dtype=np.float32) + 0.5) * (image_size / side)
    return np.stack(np.meshgrid(along, along), axis=-1).reshape(-1, 2)
