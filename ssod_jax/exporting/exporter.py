"""From a run to a checked file."""

import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx

from ssod_jax.config.overrides import override
from ssod_jax.config.ready import is_exported, is_packed
from ssod_jax.data.scenes import scenes_dataset
from ssod_jax.data.splits import spread
from ssod_jax.detectors import build_detector
from ssod_jax.detectors.forward import CompiledNetwork
from ssod_jax.errors import UserError
from ssod_jax.evaluation.names import direction, metric_name
from ssod_jax.evaluation.scoring import choose_threshold, detect, headline_metrics
from ssod_jax.evaluation.split import run_split
from ssod_jax.exporting.agreement import Disagreement, all_candidates, check_agreement, difference_between
from ssod_jax.exporting.int8 import quantise
from ssod_jax.exporting.pipeline import check_pipeline, check_supported, with_pipeline
from ssod_jax.exporting.trace import trace
from ssod_jax.inference.inputs import AsIs
from ssod_jax.inference.onnx import IMAGES_KEY, metadata, open_exported
from ssod_jax.inference.settings import narrowed
from ssod_jax.inference.spec import ModelSpec
from ssod_jax.io.files import stopping_cleanly, write_atomically
from ssod_jax.nn.kernels.compute import PORTABLE, for_platform
from ssod_jax.runs.manifest import read_seen_images
from ssod_jax.runs.run import Run, configured_dataset, configured_splits
from ssod_jax.types import Example, Image

log = logging.getLogger(__name__)

CHECKED_IMAGES, COMPARED_IMAGES, CALIBRATION_IMAGES, SCORED_IMAGES = 4, 16, 64, 1000
SLIGHT_LOSS = 0.01


@dataclass
class Exported:
    path: str
    checked_images: int
    difference: Disagreement
    """From JAX: the float32 file's greatest, or the int8 file's mean."""
    threshold: float
    bytes: int = 0
    scored_images: int = 0
    float_scores: dict[str, float] | None = None
    int8_scores: dict[str, float] | None = None
    """Both are measured only for int8, and only where there is a validation split."""

    def costs(self) -> dict[str, float]:
        """What int8 loses in each metric."""
        before, after = self.float_scores or {}, self.int8_scores or {}
        return {key: direction(key) * (before[key] - after[key]) for key in before}

    def record(self) -> dict[str, Any]:
        return asdict(self) | {"difference": self.difference._asdict()}


def _splits(run: Run, data: str | None) -> tuple[Sequence[Example], Sequence[Example]]:
    """The run's training images, and validation images that it did not train on. A test split chooses nothing."""
    config = override(run.config, {"data.source": run.source(data), "data.masks": ""})
    try:
        dataset = configured_dataset(config)
    except UserError as error:
        if data:
            raise
        raise UserError(f"{error} int8 is calibrated on the run's data: if that has moved, pass --data.") from error
    if dataset.classes != run.classes:
        if is_packed(run.path):  # Its user has other data, and any images serve to calibrate.
            return configured_splits(config, dataset)[0], ()
        raise UserError(f"The classes of {config.data.source} are not the run's. Pass its own data with --data.")
    train, val = configured_splits(config, dataset)
    if not val:
        return train, ()
    split = run_split(run, data, dataset=dataset)
    may_choose = split.validated or not (split.trained_on or split.name == "test")
    return train, split.examples if may_choose else ()


def _inputs(examples: Sequence[Example], spec: ModelSpec) -> Iterator[np.ndarray]:
    return (spec.input.one_call(example.image.read())[None] for example in examples)


def _quantised(whole: Path, train: Sequence[Example], spec: ModelSpec) -> Path:
    """Of the int8 files that `quantise` writes beside `whole`, the one whose scores are closest to it."""
    calibration = spread(train, CALIBRATION_IMAGES)
    log.info("Calibrating on %d training images.", len(calibration))
    files = quantise(onnx.load(whole), list(_inputs(calibration, spec)), whole.parent)
    images = [example.image.read() for example in spread(train, COMPARED_IMAGES)]
    expected, *found = (all_candidates(open_exported(path), images) for path in (whole, *files))
    gaps = [difference_between(expected, each, int8=True, ranked=spec.ranked).score for each in found]
    return files[int(np.argmin(gaps))]


def _score_int8(
    exported: Exported, whole: Path, small: Path, val: Sequence[Example], spec: ModelSpec, keep_threshold: bool
) -> None:
    """Rounding shifts the scores, so the int8 file gets a threshold of its own, by the rule that training used."""
    log.info("Scoring float32 and int8 on %d validation images.", len(val))
    before, after = (detect(open_exported(path), val) for path in (whole, small))
    if not keep_threshold:
        exported.threshold = float(choose_threshold(val, after, spec))
    exported.scored_images, exported.float_scores = len(val), headline_metrics(val, before, spec)
    exported.int8_scores = headline_metrics(val, after, narrowed(spec, exported.threshold, None))
    costly = [f"{100 * c:.1f} points of {metric_name(key)}" for key, c in exported.costs().items() if c > SLIGHT_LOSS]
    if costly:
        log.warning("int8 costs this model %s. Without --int8 it loses nothing.", ", ".join(costly))


def _with_nms(network: onnx.ModelProto, spec: ModelSpec, images: Sequence[Image], folder: Path) -> onnx.ModelProto:
    model = with_pipeline(network, spec)
    onnx.helper.set_model_props(model, metadata(msgspec.structs.replace(spec, input=AsIs())))
    onnx.save(network, plain := folder / "plain.onnx")
    onnx.save(model, final := folder / "final.onnx")
    check_pipeline(open_exported(plain), open_exported(final), images)
    return model


def _open(model: Path, target: Path) -> Run:
    if target.suffix.lower() != ".onnx" or target.is_dir():
        raise UserError(f"--out must name a file that ends in .onnx, not {target}.")
    if is_exported(model):
        raise UserError(f"{model} is a file. Export its run folder.")
    return Run.open(model)


def export(
    model: Path,
    target: Path,
    *,
    int8: bool = False,
    nms: bool = False,
    data: str | None = None,
    checkpoint: str | int = "best",
    threshold: float | None = None,
    classes: str | Sequence[str] | None = None,
    config: Mapping[str, Any] | None = None,
) -> Exported:
    """Writes `target` only once it has passed its check. `data` is where the run's dataset is now."""
    run = _open(model, target).adjusted(config or {})
    variables, spec = run.restore(checkpoint)
    spec = narrowed(spec, threshold, classes)
    if nms:
        check_supported(spec)
    # Every candidate is compared, whatever its score, so generated images check a float32 file as well as real ones.
    train, val = _splits(run, data) if int8 or data else (scenes_dataset(CHECKED_IMAGES).split("train"), ())
    target.parent.mkdir(parents=True, exist_ok=True)
    images = [example.image.read() for example in spread(train, CHECKED_IMAGES)]
    in_jax = CompiledNetwork(build_detector(run.config, run.classes, for_platform("float32", training=False)))
    expected = all_candidates(in_jax.predictor(variables, spec), images)

    def checked(path: Path, int8: bool) -> Disagreement:
        return check_agreement(expected, all_candidates(open_exported(path), images), int8=int8, ranked=spec.ranked)

    log.info("Converting the network.")
    graph = trace(build_detector(run.config, run.classes, PORTABLE), variables)
    onnx.helper.set_model_props(graph, metadata(msgspec.structs.replace(spec, only=())))
    with stopping_cleanly(), tempfile.TemporaryDirectory(prefix="ssod-export-") as folder:
        onnx.save(graph, whole := Path(folder) / "float32.onnx")
        exported = Exported(str(target), len(images), checked(whole, int8=False), spec.threshold)
        if int8:
            graph = onnx.load(small := _quantised(whole, train, spec))
            exported.difference = checked(small, int8=True)
            if val:
                _score_int8(exported, whole, small, spread(val, SCORED_IMAGES), spec, threshold is not None)
        onnx.helper.set_model_props(graph, metadata(spec := narrowed(spec, exported.threshold, None)))
        if nms:
            graph = _with_nms(graph, spec, images, Path(folder))
    if seen := read_seen_images(run.path):
        graph.metadata_props.add(key=IMAGES_KEY, value=msgspec.json.encode(seen).decode())
    write_atomically(target, graph.SerializeToString())
    exported.bytes = target.stat().st_size
    return exported
