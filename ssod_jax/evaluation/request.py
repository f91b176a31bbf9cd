"""Evaluations from start to finish, as the commands and `ssod_jax.evaluate` ask for them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ssod_jax.config.ready import is_exported
from ssod_jax.data.sources import open_dataset
from ssod_jax.errors import UserError
from ssod_jax.evaluation.models import evaluate
from ssod_jax.evaluation.split import Split, model_split, run_split, same_images, unvouched
from ssod_jax.evaluation.summary import Summary
from ssod_jax.evaluation.writers import default_folder, prepare_folder, save_evaluation
from ssod_jax.inference.onnx import IMAGES_KEY, stored_metadata
from ssod_jax.inference.predictor import Predictor
from ssod_jax.inference.settings import class_names, narrowed
from ssod_jax.runs.manifest import SeenImages
from ssod_jax.runs.opening import open_model
from ssod_jax.runs.run import Run

log = logging.getLogger(__name__)


@dataclass
class Request:
    model: Path
    source: str | None = None
    split: str | None = None
    checkpoint: str | int = "best"
    threshold: float | None = None
    classes: str | Sequence[str] | None = None
    """In place of the model's `data.classes`."""
    config: Mapping[str, Any] = field(default_factory=dict)
    masks: bool = True

    @cached_property
    def predictor(self) -> Predictor:
        predictor = open_model(self.model, self.checkpoint, self.config)
        predictor.spec = narrowed(predictor.spec, self.threshold, None)
        return predictor

    def images(self) -> tuple[str, Split]:
        """The dataset's source, and the images to score."""
        spec = self.predictor.spec
        classes = class_names(self.classes or (), (*spec.classes, *spec.selection))
        if not is_exported(self.model):
            run = Run.open(self.model)
            return run.source(self.source), run_split(run, self.source, self.split, classes)
        if not self.source:
            raise UserError("An exported file does not name its dataset. Give one with --data.")
        dataset = open_dataset(self.source, classes=classes or spec.selection, lenient=not classes)
        if record := stored_metadata(self.model).get(IMAGES_KEY):
            return self.source, model_split(dataset, SeenImages.decode(record, self.model), self.split)
        split = model_split(dataset, None, self.split)
        return self.source, unvouched(split, f"{self.model} keeps no list of its training images.")

    def score(self, out: Path | None = None, coco: bool = False, voc: bool = False) -> Summary:
        """Saves the results too. A split without labels has no metrics, and is taken only for `coco` or `voc`."""
        source, split = self.images()
        if not (coco or voc):
            split.require_labels("Add --voc or --coco to write its detections for an evaluation server.")
        folder: Path | None = None
        try:
            prepare_folder(chosen := out or self._default_folder(split), self.model, source, split)
            folder = chosen
        except (UserError, OSError) as error:  # The scores are worth having without the files.
            if out or coco or voc:
                raise
            log.warning("The detections will not be saved without --out: %s", error)
        evaluation = evaluate(self.predictor, split, self.masks)
        if split.labelled:
            summary = Summary.of_model(evaluation)
        else:
            summary = Summary({}, {}, {}, split.name, len(split.examples), {})
            log.warning("The split %r has no labels, so nothing was scored.", split.name)
        if folder:
            save_evaluation(folder, evaluation, summary.record() if split.labelled else None, coco, voc)
            log.info("Saved the detections in %s", folder)
        return summary

    def _default_folder(self, split: Split) -> Path:
        rest = {"threshold": self.threshold, "classes": self.classes, "masks": None if self.masks else False}
        return default_folder(self.model, self.source, split.name, self.checkpoint, rest | dict(self.config))


def summaries_on_same_images(
    runs: Mapping[str, Run], source: str | None, split_name: str | None, checkpoint: str | int
) -> tuple[dict[str, Summary], list[str]]:
    """Scores each run on the images that the first would be scored on. Also returns what makes that unfair."""
    first = next(iter(runs.values()))
    chosen = run_split(first, source, split_name)
    chosen.require_labels()
    summaries, notes = {}, []
    for name, run in runs.items():
        log.info("Scoring %s.", name)
        split = chosen if run is first else same_images(run, chosen, first.source(source))
        summaries[name] = Summary.of_model(evaluate(open_model(run.path, checkpoint, {}), split, masks=False))
        notes += [f"{name}: {warning}" for warning in split.warnings]
    if any(one.objects != next(iter(summaries.values())).objects for one in summaries.values()):
        notes.append("The runs differ in their classes or their range of sizes, so their means cover other objects.")
    return summaries, notes
