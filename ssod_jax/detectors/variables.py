"""A detector's variables as a flat table of arrays: their shapes, and checking stored ones against them."""

from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict

from ssod_jax.detectors.base import Detector, Variables
from ssod_jax.errors import UserError


def initialise(detector: Detector, key: jax.Array) -> Variables:
    return dict(detector.module.init(key, jnp.zeros((1, *detector.spec.input.shape), jnp.uint8), train=False))


@lru_cache(maxsize=4)
def abstract_variables(detector: Detector) -> Variables:
    """Shapes and types alone. Callers share the result, and must not change it."""
    return jax.eval_shape(partial(initialise, detector), jax.ShapeDtypeStruct((2,), jnp.uint32))


def check_arrays(found: dict[str, Any], expected: dict[str, Any], source: str) -> None:
    """Refuses a tree whose arrays are not exactly the expected ones, so that none is left random."""
    found, expected = flatten_dict(found, sep="/"), flatten_dict(expected, sep="/")
    problems = [f"{name} is missing" for name in expected if name not in found]
    problems += [f"{name} is not in this model" for name in found if name not in expected]
    problems += [
        f"{name} has shape {found[name].shape}, not {array.shape}"
        for name, array in expected.items()
        if name in found and tuple(found[name].shape) != array.shape
    ]
    if problems:
        more = f", and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise UserError(f"{source} does not fit the model: {'; '.join(problems[:3])}{more}.")
