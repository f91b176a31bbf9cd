"""Finding what is wrong with a trial's data before any trial has trained."""

from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from ssod_jax.config.overrides import override
from ssod_jax.data.splits import fingerprint
from ssod_jax.detectors import build_detector
from ssod_jax.errors import UserError, unknown
from ssod_jax.evaluation.names import LOSS
from ssod_jax.evaluation.scoring import split_metrics
from ssod_jax.inference.detections import Detections
from ssod_jax.inference.spec import ModelSpec
from ssod_jax.runs.run import configured_dataset, configured_splits
from ssod_jax.sweeps.folder import Report
from ssod_jax.types import Example

DATA_KEYS = ("source", "classes", "masks", "train_split", "val_split", "holdout")


class DataCheck:
    def __init__(self, report: Report, needs_validation: bool) -> None:
        self.report, self.needs_validation = report, needs_validation
        self.checked: dict[tuple, str] = {}

    def fingerprint(self, config: ConfigDict) -> str:
        """Of the training and validation examples. Configs that agree on the data open it once."""
        key = tuple(config.data[name] for name in DATA_KEYS)
        if key not in self.checked:
            self.checked[key] = self._check(config)
        return self.checked[key]

    def _check(self, config: ConfigDict) -> str:
        dataset, split = configured_dataset(config), self.report.split
        train, val = configured_splits(config, dataset)
        if self.needs_validation and not val:
            raise UserError("A search is guided by validation, so data.val_split cannot be none.")
        if split and not dataset.is_labelled(split):
            raise UserError(f"The split {split!r} has no labels. Choose another --report-split.")
        reported = {example.image.name for example in dataset.split(split)} if split else set()
        for use, examples, cure in (("training", train, "train_split"), ("validation", val or (), "val_split=holdout")):
            if any(example.image.name in reported for example in examples):
                raise UserError(
                    f"The reporting split {split!r} shares images with {use}, which would flatter its scores. "
                    f"Choose another --report-split, or set --config.data.{cure}."
                )
        if self.report.metric:
            detector = build_detector(override(config, {"data.task": dataset.task}), dataset.classes)
            known = _metric_keys(train[0], detector.spec)
            if self.report.metric not in known:
                raise unknown("metric", self.report.metric, known)
        return fingerprint([*train, *(val or ())])


def _metric_keys(example: Example, spec: ModelSpec) -> Sequence[str]:
    nothing = Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int), spec.classes)
    return [*split_metrics([example], [nothing], spec).figures, LOSS]
