"""RoIAlign (He et al., 2017): a map's features on a small grid over each box."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ssod_jax.boxes import centres, sizes
from ssod_jax.detectors.ssod.heads.base import Grid, Level

SAMPLES = 7
"""Along each side of a box."""
WIDENING = 1.3
HALVINGS = 3
MOST_SPACING = 2.0
"""Between samples, in cells. A larger box is read from a map of half the size, or it would alias."""


def take_rows(values: Float[Array, "b n c"], chosen: Int[Array, "b *k"]) -> Float[Array, "b *k c"]:
    flat = chosen.reshape(len(values), -1) + np.arange(len(values), dtype=np.int32)[:, None] * values.shape[1]
    rows = values.reshape(-1, values.shape[-1]).at[flat.reshape(-1)].get(mode="promise_in_bounds")
    return rows.reshape(*chosen.shape, -1)


def _halved(x: Level) -> Level:
    x = jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)))
    x = x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2 * x.shape[3])
    x = x[:, :, 0] + x[:, :, 1]
    return 0.25 * (x[..., : x.shape[3] // 2] + x[..., x.shape[3] // 2 :])


def _taps(
    middle: Float[Array, "b k"], spacing: Float[Array, "b k"], cells: Float[Array, "b k"]
) -> tuple[Float[Array, "2 b k samples"], Float[Array, "2 b k samples"]]:
    """Along one axis, the cells on either side of each sample and their weights, which are zero outside the map."""
    places = middle[..., None] - 0.5 + spacing[..., None] * (np.arange(SAMPLES, dtype=np.float32) - SAMPLES // 2)
    wanted = jnp.floor(places) + np.array([0, 1], np.float32)[:, None, None, None]
    nearest = jnp.minimum(jnp.maximum(wanted, 0), cells[..., None] - 1)
    return nearest, jnp.where(nearest == wanted, 1 - jnp.abs(places - wanted), 0)


def sample_boxes(features: Level, boxes: Float[Array, "b k 4"], grid: Grid) -> Float[Array, "b k samples*samples*c"]:
    """Bilinear, and over a little more than each box. The cost of a box does not depend on the map's size."""
    maps = [features]
    for _ in range(HALVINGS):
        maps.append(_halved(maps[-1]))
    table = jnp.concatenate([x.reshape(len(x), -1, x.shape[-1]) for x in maps], axis=1)
    starts = np.cumsum([0] + [x.shape[1] * x.shape[2] for x in maps])
    layouts = np.array([[2.0**-n, *x.shape[1:3], starts[n]] for n, x in enumerate(maps)], np.float32)

    boxes = boxes * np.array([features.shape[2] / grid.width, features.shape[1] / grid.height] * 2, np.float32)
    middle, spacing = centres(boxes), sizes(boxes) * (WIDENING / SAMPLES)
    limits = (MOST_SPACING * 2.0 ** np.arange(HALVINGS, dtype=np.float32)) ** 2
    halvings = (spacing[..., :1] * spacing[..., 1:] > limits).astype(jnp.int32).sum(axis=-1)
    layout = take_rows(jnp.asarray(layouts)[None], halvings[None])[0]
    scale, rows, columns, start = (layout[..., column] for column in range(4))

    y, down = _taps(middle[..., 1] * scale, spacing[..., 1] * scale, rows)
    x, across = _taps(middle[..., 0] * scale, spacing[..., 0] * scale, columns)
    firsts, sampled = start[..., None] + y * columns[..., None], jnp.zeros(())
    for row, column in np.ndindex(2, 2):
        cells = (firsts[row, ..., None] + x[column, ..., None, :]).astype(jnp.int32)
        sampled += take_rows(table, cells) * (down[row, ..., None] * across[column, ..., None, :])[..., None]
    return sampled.reshape(*boxes.shape[:2], -1)
