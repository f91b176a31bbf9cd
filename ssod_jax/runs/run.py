"""A run folder, opened for reading. It needs neither the dataset nor the network, and runs no stored code."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import jax
import msgspec
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict
from safetensors.numpy import load_file

from ssod_jax.backend import compiling, devices
from ssod_jax.config.limits import AUTO
from ssod_jax.config.overrides import override, unflatten
from ssod_jax.config.ready import is_packed, located, run_file
from ssod_jax.data.dataset import Dataset
from ssod_jax.data.depth import checked_pixel_range, with_pixel_range
from ssod_jax.data.sources import open_dataset
from ssod_jax.data.splits import training_splits
from ssod_jax.detectors import build_detector
from ssod_jax.detectors.base import Detector, Variables
from ssod_jax.detectors.forward import CompiledNetwork
from ssod_jax.detectors.variables import abstract_variables, check_arrays
from ssod_jax.errors import UserError
from ssod_jax.inference.predictor import Predictor
from ssod_jax.inference.settings import IMAGE_SIZE, check_keys
from ssod_jax.inference.spec import ModelSpec
from ssod_jax.nn.kernels.compute import PORTABLE, Compute
from ssod_jax.runs.logs import read_metrics
from ssod_jax.runs.manifest import read_manifest
from ssod_jax.types import Example

if TYPE_CHECKING:
    from ssod_jax.runs.checkpoints import Checkpoints

SUMMARY_FILE = "summary.json"
"""Written last: a run that has one is finished."""
RECORD_FILE = "record.json"
"""Of a packed run's one checkpoint."""


def configured_dataset(config: ConfigDict) -> Dataset:
    data = config.data
    return open_dataset(data.source, classes=data.classes, masks=data.masks, train_split=data.train_split)


def configured_splits(config: ConfigDict, dataset: Dataset) -> tuple[Sequence[Example], Sequence[Example] | None]:
    train, val = training_splits(dataset, config.data.train_split, config.data.val_split, config.data.holdout)
    pixel_range = checked_pixel_range(config.data.pixel_range)
    return with_pixel_range(train, pixel_range), val and with_pixel_range(val, pixel_range)


def detector_for(config: ConfigDict, dataset: Dataset, compute: Compute = PORTABLE) -> Detector:
    detector = build_detector(config, dataset.classes, compute)
    if detector.spec.task != dataset.task:
        raise UserError(f"This is a {dataset.task} dataset, which {config.detector} cannot train on.")
    return detector


def summarise(step: int, minutes: float, best: dict[str, Any] | None) -> dict[str, Any]:
    """`best` is the best checkpoint's record."""
    best = best or {"step": step, "score": None, "scores": {}}
    chosen = {"best_step": best["step"], "best_score": best["score"], "scores": best["scores"]}
    return {"step": step, "minutes": minutes} | chosen


@dataclass
class Run:
    path: Path
    config: ConfigDict
    classes: tuple[str, ...]

    @staticmethod
    def open(path: str | Path) -> "Run":
        """A run's folder, or the name of a ready-trained detector."""
        manifest = read_manifest(path := located(path))
        compiling.start()
        kind = ReadyRun if is_packed(path) else Run
        return kind(path.resolve(), unflatten(manifest.config), manifest.classes)

    def adjusted(self, settings: Mapping[str, Any]) -> Self:
        """The same weights, with new values for `data.image_size` and `predict.*`."""
        if not settings:
            return self
        check_keys(settings)
        run = replace(self, config=override(self.config, settings))
        if run.config[IMAGE_SIZE] != self.config[IMAGE_SIZE]:
            if run.config[IMAGE_SIZE] == AUTO:
                raise UserError(f"After training, {IMAGE_SIZE} takes a number or height,width, not {AUTO}.")
            if self.detector.spec.task == "recognition" or run.detector.spec.input == self.detector.spec.input:
                raise UserError(f"{IMAGE_SIZE} does not resize the input of a trained {self.config.detector}.")
        return run

    @cached_property
    def detector(self) -> Detector:
        return build_detector(self.config, self.classes)

    @property
    def finished(self) -> bool:
        return run_file(self.path, SUMMARY_FILE) is not None

    @property
    def summary(self) -> dict[str, Any]:
        """How far it got, and the validation scores of its best checkpoint."""
        if written := run_file(self.path, SUMMARY_FILE):
            return json.loads(written)
        latest = [{"step": 0, "minutes": 0.0}, *self.metrics()][-1]
        return summarise(latest["step"], latest["minutes"], self._checkpoints().best_record())

    @property
    def spec(self) -> ModelSpec:
        """With the threshold that validation chose for the best checkpoint."""
        return self._spec_by({})

    def _checkpoints(self) -> Checkpoints:
        from ssod_jax.runs.checkpoints import Checkpoints  # Orbax is slow to import, and a kept predictor needs none.

        return Checkpoints(self.path)

    def _best_record(self) -> dict[str, Any]:
        return self._checkpoints().best_record() or {}

    def _spec_by(self, record: dict[str, Any]) -> ModelSpec:
        """A checkpoint with no threshold of its own takes the best one's."""
        if record.get("threshold") is None:
            record = self._best_record()
        spec = self.detector.spec
        threshold = record.get("threshold", spec.threshold)
        return msgspec.structs.replace(spec, threshold=threshold, selection=self.config.data.classes)

    def metrics(self) -> list[dict[str, Any]]:
        return read_metrics(self.path)

    def source(self, given: str | None = None) -> str:
        """Where its dataset is, unless another is given."""
        return given or self.config.data.source

    def dataset(self) -> Dataset:
        return configured_dataset(self.config)

    def training_splits(self) -> tuple[Sequence[Example], Sequence[Example] | None]:
        return configured_splits(self.config, self.dataset())

    def variables(self, checkpoint: str | int = "best") -> Variables:
        return self.restore(checkpoint)[0]

    def restore(self, checkpoint: str | int = "best") -> tuple[Variables, ModelSpec]:
        """One checkpoint's variables, and the spec with its own threshold."""
        like, sharding = abstract_variables(self.detector), devices.Layout(jax.local_devices()).everywhere
        record, variables = self._checkpoints().read(
            checkpoint, lambda manager, step: (manager.record(step), manager.restore(step, "weights", like, sharding))
        )
        return variables, self._spec_by(record)

    def predictor(self, checkpoint: str | int = "best") -> Predictor:
        return CompiledNetwork(self.detector).predictor(*self.restore(checkpoint))


class ReadyRun(Run):
    """A run that `packing` made into one file. A wholly frozen backbone is not in it, and comes from the Hub."""

    def _best_record(self) -> dict[str, Any]:
        return json.loads(run_file(self.path, RECORD_FILE) or "{}")

    def metrics(self) -> list[dict[str, Any]]:
        return []

    def source(self, given: str | None = None) -> str:
        if not given:
            raise UserError(f"{self.path.stem} comes without a dataset. Give one with --data.")
        return given

    def dataset(self) -> Dataset:
        return open_dataset(self.source())

    def restore(self, checkpoint: str | int = "best") -> tuple[Variables, ModelSpec]:
        if checkpoint != "best":
            raise UserError(f"{self.path.stem} holds one set of weights, so it has no checkpoint {checkpoint!r}.")
        arrays, like = load_file(self.path), flatten_dict(abstract_variables(self.detector), sep="/")
        if like.keys() - arrays.keys():
            arrays = flatten_dict(self.detector.pretrained(), sep="/") | arrays
        check_arrays(arrays, like, str(self.path))
        return unflatten_dict({name: arrays[name].astype(like[name].dtype) for name in like}, sep="/"), self.spec
