"""Running a model over a split, whose classes need not be the model's."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Int
from rich.console import Console
from rich.progress import track

from ssod_jax.data.depth import with_pixel_range
from ssod_jax.data.readers.text import class_name
from ssod_jax.errors import UserError
from ssod_jax.evaluation.metrics.confusion import count_pixels, pixel_ious
from ssod_jax.evaluation.metrics.tables import DetectionTable, GroundTruth
from ssod_jax.evaluation.names import listed
from ssod_jax.evaluation.scores import SplitMetrics
from ssod_jax.evaluation.scoring import model_metrics
from ssod_jax.evaluation.split import Split
from ssod_jax.inference.detections import Detections
from ssod_jax.inference.predictor import Predictor
from ssod_jax.inference.spec import ModelSpec
from ssod_jax.types import IGNORE, Example, Mask

log = logging.getLogger(__name__)

BACKGROUND = "(background)"
BOX_DECIMALS, SCORE_DECIMALS = 3, 9


def positions(names: Sequence[str], among: Sequence[str]) -> Int[np.ndarray, " names"]:
    """Where each name stands in `among`, or -1."""
    places = {class_name(name): place for place, name in enumerate(among)}
    return np.array([places.get(class_name(name), -1) for name in names], int)


def relabel_mask(mask: Mask, labels: Int[np.ndarray, " classes"]) -> Mask:
    """Label `i` becomes `labels[i]`, or background where that is negative."""
    values = np.full(IGNORE + 1, IGNORE, np.uint8)
    values[: len(labels) + 1] = np.append(0, labels + 1)[: IGNORE + 1]
    return values[mask]


@dataclass(frozen=True)
class Evaluation:
    """Labels are the dataset's, and only the classes that the model also knows take part."""

    split: Split
    spec: ModelSpec
    found: DetectionTable
    pixels: Int[np.ndarray, "true predicted"] | None
    masks: int
    """How many true masks `pixels` was counted on."""

    @cached_property
    def sheet(self) -> SplitMetrics:
        """Every metric of the boxes or the answers."""
        examples, classes = self.split.examples, self.split.dataset.classes
        truth = GroundTruth.of(examples, self.spec.object_sizes)
        truth = truth.relabelled(_shared_labels(classes, self.spec))
        return model_metrics(truth, self.found, classes, len(examples), self.spec)

    @property
    def mask_ious(self) -> dict[str, float]:
        if self.pixels is None:
            return {}
        ious = zip((BACKGROUND, *self.split.dataset.classes), pixel_ious(self.pixels), strict=True)
        return {name: float(iou) for name, iou in ious if not np.isnan(iou)}


def _shared_labels(classes: Sequence[str], spec: ModelSpec) -> Int[np.ndarray, " classes"]:
    return np.where(positions(classes, spec.only or spec.classes) >= 0, np.arange(len(classes)), -1)


def _check_fit(spec: ModelSpec, split: Split) -> None:
    dataset = split.dataset
    if dataset.task != spec.task:
        raise UserError(f"The model does {spec.task}, and this dataset is labelled for {dataset.task}.")
    known = spec.only or spec.classes
    strangers = [
        name for name, place in zip(dataset.classes, positions(dataset.classes, known), strict=True) if place < 0
    ]
    if len(strangers) == len(dataset.classes):
        raise UserError(
            f"The model knows {listed(known)}, and the dataset has {listed(dataset.classes)}. "
            "They share no name. Rename or merge the dataset's classes with --classes NEW=OLD+OLD."
        )
    if strangers:
        log.warning("Left out, since the model does not know them: %s.", listed(strangers))


def _detections(predictor: Predictor, examples: Sequence[Example], masks: bool) -> Iterator[tuple[int, Detections]]:
    """Maps cost time, so they are computed only for the images that have a true mask."""
    wanted = np.array([masks and example.mask is not None for example in examples], bool)
    for maps in (False, True):
        places = np.flatnonzero(wanted == maps).tolist()
        images = (examples[place].image for place in places)
        yield from zip(places, predictor.stream(images, threshold=0, maps=maps), strict=True)


def evaluate(predictor: Predictor, split: Split, masks: bool = True) -> Evaluation:
    split = replace(split, examples=with_pixel_range(split.examples, predictor.spec.pixel_range))
    spec, examples, classes = predictor.spec, split.examples, split.dataset.classes
    _check_fit(spec, split)
    from_model, shared = positions(spec.classes, classes), _shared_labels(classes, spec)
    by_place, pixels, masked = {}, None, 0
    console = Console(stderr=True)
    stream = _detections(predictor, examples, masks and split.labelled)
    shown = track(stream, "Detecting", len(examples), console=console, transient=True, disable=not console.is_terminal)
    for place, one in shown:
        if "mask" in one.maps and (true := examples[place].mask):
            predicted = relabel_mask(one.maps["mask"], from_model)
            counts = count_pixels(relabel_mask(true.read(), shared), predicted, len(classes))
            pixels, masked = counts if pixels is None else pixels + counts, masked + 1
        by_place[place] = replace(one, maps={}) if one.maps else one
    found = DetectionTable.of([by_place[place] for place in range(len(examples))]).relabelled(from_model)
    # Rounded before scoring, so that the saved file is short and still gives the very same figures.
    found = replace(found, boxes=found.boxes.round(BOX_DECIMALS), scores=found.scores.round(SCORE_DECIMALS))
    return Evaluation(split, spec, found, pixels, masked)
