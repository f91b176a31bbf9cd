"""From a run to a checked file."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from ssod_jax.config.overrides import override
from ssod_jax.data.splits import spread
from ssod_jax.detectors import build_detector
from ssod_jax.detectors.forward import CompiledNetwork
from ssod_jax.errors import UserError
from ssod_jax.evaluation.scoring import detect, headline_metrics
from ssod_jax.exporting.agreement import Disagreement, all_candidates, check_agreement, difference_between
from ssod_jax.exporting.int8 import quantise
from ssod_jax.exporting.trace import trace
from ssod_jax.inference.onnx import metadata, open_exported
from ssod_jax.inference.spec import ModelSpec
from ssod_jax.nn.kernels.compute import PORTABLE, for_platform
from ssod_jax.runs.run import Run, configured_dataset, configured_splits
from ssod_jax.types import Example

log = logging.getLogger(__name__)

CHECKED_IMAGES, COMPARED_IMAGES, CALIBRATION_IMAGES, SCORED_IMAGES = 4, 16, 64, 1000


@dataclass(frozen=True)
class Exported:
    checked_images: int
    difference: Disagreement
    """From JAX: the float32 file's greatest, or the int8 file's mean."""
    scored_images: int = 0
    float_scores: dict[str, float] | None = None
    int8_scores: dict[str, float] | None = None
    """Both are measured only for int8, and only where there is a validation split."""


def _splits(run: Run, data: str | None) -> tuple[Sequence[Example], Sequence[Example] | None]:
    config = override(run.config, {"data.source": data or run.config.data.source, "data.masks": ""})
    try:
        dataset = configured_dataset(config)
    except UserError as error:
        if data:
            raise
        raise UserError(f"{error} An export is checked on the run's data: if that has moved, pass --data.") from error
    if dataset.classes != run.classes:
        raise UserError(f"The classes of {config.data.source} are not the run's. Pass its own data with --data.")
    return configured_splits(config, dataset)


def _inputs(examples: Sequence[Example], spec: ModelSpec) -> Iterator[np.ndarray]:
    return (spec.input.one_call(example.image.read())[None] for example in examples)


def _closest(files: Sequence[Path], original: Path, examples: Sequence[Example], ranked: bool) -> Path:
    images = [example.image.read() for example in spread(examples, COMPARED_IMAGES)]
    expected, *found = (all_candidates(open_exported(path), images) for path in (original, *files))
    return files[int(np.argmin([difference_between(expected, each, int8=True, ranked=ranked).score for each in found]))]


def export(
    run: Run,
    target: Path,
    *,
    int8: bool = False,
    checkpoint: str | int = "best",
    data: str | None = None,
) -> Exported:
    """Writes `target` only once it has passed its check. `data` is where the run's dataset is now."""
    train, val = _splits(run, data)
    variables, spec = run.variables(checkpoint), run.spec
    target.parent.mkdir(parents=True, exist_ok=True)
    images = [example.image.read() for example in spread(train, CHECKED_IMAGES)]
    in_jax = CompiledNetwork(build_detector(run.config, run.classes, for_platform("float32", training=False)))
    expected = all_candidates(in_jax.predictor(variables, spec), images)

    log.info("Converting the network.")
    model = trace(build_detector(run.config, run.classes, PORTABLE), variables)
    onnx.helper.set_model_props(model, metadata(spec))
    with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as folder:
        whole = Path(folder) / "float32.onnx"
        onnx.save(model, whole)
        difference = check_agreement(
            expected, all_candidates(open_exported(whole), images), int8=False, ranked=spec.ranked
        )
        if not int8:
            whole.replace(target)
            return Exported(len(images), difference)

        calibration = spread(train, CALIBRATION_IMAGES)
        log.info("Calibrating on %d training images.", len(calibration))
        small = _closest(quantise(model, list(_inputs(calibration, spec)), Path(folder)), whole, train, spec.ranked)
        difference = check_agreement(
            expected, all_candidates(open_exported(small), images), int8=True, ranked=spec.ranked
        )
        scored, scores = spread(val or (), SCORED_IMAGES), []
        if scored:
            log.info("Scoring float32 and int8 on %d validation images.", len(scored))
            scores = [headline_metrics(scored, detect(open_exported(path), scored), spec) for path in (whole, small)]
        small.replace(target)
        return Exported(len(images), difference, len(scored), *scores)
