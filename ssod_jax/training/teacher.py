"""Distillation: a trained detector looks at each batch, and the one in training imitates what it sees."""

from functools import partial

import jax
from jaxtyping import Array, UInt8

from ssod_jax.backend.compiling import jit
from ssod_jax.backend.devices import Layout
from ssod_jax.detectors.base import Detector, Variables
from ssod_jax.detectors.variables import abstract_variables
from ssod_jax.errors import UserError
from ssod_jax.runs.run import Run


def _lesson(detector: Detector, variables: Variables, images: UInt8[Array, "b h w c"]) -> list[Array]:
    return detector.lesson(detector.module.apply(variables, images, train=False))


def _shapes(detector: Detector, image_shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    images = jax.ShapeDtypeStruct((1, *image_shape), "uint8")
    return [x.shape[1:] for x in jax.eval_shape(partial(_lesson, detector), abstract_variables(detector), images)]


class Teacher:
    """It is compiled apart from the step, so its weights are in no checkpoint."""

    def __init__(self, model: str, student: Detector, image_shape: tuple[int, ...], layout: Layout) -> None:
        run = Run.open(model)
        given, wanted = (_shapes(detector, image_shape) for detector in (run.detector, student))
        if given != wanted:
            raise UserError(
                f"{model} cannot teach this model: its levels are {given}, and the student's {wanted}. "
                "They need the same strides and the same model.up_width."
            )
        self.variables, self.compiled = layout.replicate(run.variables()), jit(_lesson, run.detector)

    def __call__(self, images: UInt8[Array, "b h w c"]) -> list[Array]:
        return self.compiled(self.variables, images)
