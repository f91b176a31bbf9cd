"""Which images a model is scored on, and whether it trained on them."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ssod_jax.data.dataset import CocoIds, Dataset, canonical_split
from ssod_jax.data.sources import absolute_source, open_dataset
from ssod_jax.data.splits import fingerprint, training_splits
from ssod_jax.errors import UserError
from ssod_jax.runs.manifest import SeenImages, read_manifest, read_seen_images
from ssod_jax.types import Example

if TYPE_CHECKING:
    from ssod_jax.runs.run import Run

log = logging.getLogger(__name__)

HOLDOUT = "holdout"
NO_RECORD = "The run keeps no list of its training images, and these images, labels or splits are not those it had."


@dataclass(frozen=True)
class Split:
    dataset: Dataset
    name: str
    examples: Sequence[Example]
    """In the order of their COCO ids, since that is how pycocotools ranks equal scores."""
    ids: CocoIds
    labelled: bool
    trained_on: int = 0
    """How many of the examples the model is known to have trained on."""
    validated: bool = False
    """Whether these are the images that chose its checkpoint and its threshold."""
    warnings: tuple[str, ...] = ()

    def require_labels(self, advice: str = "") -> None:
        if not self.labelled:
            raise UserError(f"The split {self.name!r} has no labels, so it cannot be scored. {advice}".strip())

    def warned(self, warning: str) -> Split:
        log.warning("%s", warning)
        return replace(self, warnings=(*self.warnings, warning))


def _split(dataset: Dataset, name: str, examples: Sequence[Example], within: str) -> Split:
    ids = dataset.coco_ids(within)
    ordered = sorted(examples, key=lambda example: (isinstance(key := ids.images[example.id], str), key))
    return Split(dataset, name, ordered, ids, dataset.is_labelled(within))


def dataset_split(dataset: Dataset, name: str | None = None) -> Split:
    name = canonical_split(name or dataset.default_eval_split)
    return _split(dataset, name, dataset.split(name), name)


def _validation_split(dataset: Dataset, seen: SeenImages, val_split: str) -> Split | None:
    """The model's validation images, if most are here: a whole split, or else the part that was held out."""
    names = [name for name in (*dataset.splits, *dataset.lists) if dataset.is_labelled(name)]
    held = set(seen.validated_on(dataset.split("+".join(names)))) if names else set()
    if 2 * len(held) <= len(seen.val):
        return None
    with suppress(UserError):  # It may join several splits, or name none.
        names = [val_split, *names] if dataset.is_labelled(val_split) else names
    holding = [name for name in names if held.issubset(dataset.split(name))]
    for name in sorted(holding, key=lambda name: len(dataset.split(name))):
        if held.issuperset(seen.trained_on(dataset.split(name))):
            return dataset_split(dataset, name)
    within = holding[0] if holding else "+".join(names)
    return _split(dataset, HOLDOUT, [example for example in dataset.split(within) if example in held], within)


def _default_split(dataset: Dataset, seen: SeenImages) -> Split:
    """Passes over a `val` that training has used up."""
    for name in ("val", "test"):
        examples = dataset.split(name) if dataset.has_split(name) and dataset.is_labelled(name) else ()
        if 2 * len(seen.trained_on(examples)) < len(examples):
            return dataset_split(dataset, name)
    return dataset_split(dataset)


def model_split(dataset: Dataset, seen: SeenImages | None, name: str | None = None, val_split: str = "val") -> Split:
    """The split `name`, or by default the model's validation images. "holdout" names those that it held out."""
    if seen is None:
        return dataset_split(dataset, name)
    validation = _validation_split(dataset, seen, val_split)
    if name is None:
        split = validation or _default_split(dataset, seen)
    elif name != HOLDOUT or dataset.has_split(name):
        split = dataset_split(dataset, name)
    elif validation and validation.name == HOLDOUT:
        split = validation
    else:
        raise UserError("This model held out no images of this dataset's training split. Name another split.")
    return _counted(replace(split, validated=bool(validation and validation.name == split.name)), seen)


def _counted(split: Split, seen: SeenImages) -> Split:
    split = replace(split, trained_on=len(seen.trained_on(split.examples)))
    if split.trained_on:
        share = f"{split.trained_on:,} of the {len(split.examples):,} images in {split.name!r}"
        return split.warned(f"The model trained on {share}, or on copies of them, which flatters its scores.")
    return split


def unvouched(split: Split, reason: str) -> Split:
    return split.warned(f"{reason} Make sure that it did not train on the images in {split.name!r}.")


def _seen_by(run: Run, dataset: Dataset, source: str | None, reopen: bool) -> tuple[SeenImages | None, bool]:
    """The run's images, and whether that is certain.

    For a run without a record they are those that its config picks today, which its fingerprint may confirm.
    `reopen` says that `dataset` has other classes than the run chose.
    """
    if seen := read_seen_images(run.path):
        return seen, True
    data = run.config.data
    try:
        if reopen or data.masks:
            options = {"classes": data.classes, "masks": data.masks, "train_split": data.train_split}
            dataset = open_dataset(source or data.source, **options)
        train, val = training_splits(dataset, data.train_split, data.val_split, data.holdout)
    except UserError:
        return None, False
    certain = fingerprint(train, val) == read_manifest(run.path).fingerprint
    maybe_moved = not Path(data.source).exists() and set(dataset.classes) <= set(run.classes)
    return SeenImages.of(train, val) if certain or maybe_moved or _is_own(run, source) else None, certain


def _is_own(run: Run, source: str | None) -> bool:
    return not source or absolute_source(source) == run.config.data.source


def run_split(
    run: Run,
    source: str | None = None,
    name: str | None = None,
    classes: Sequence[str] | None = None,
    dataset: Dataset | None = None,
) -> Split:
    """As `model_split`, by default with the run's own dataset and classes. `dataset` is `source`, if already open."""
    data, place = run.config.data, run.source(source)
    try:
        lenient = not (_is_own(run, source) or classes)
        dataset = dataset or open_dataset(place, classes=classes or data.classes, lenient=lenient)
    except UserError as error:
        if source or classes:
            raise
        raise UserError(f"{error} If the run's dataset has moved, pass --data.") from error
    seen, certain = _seen_by(run, dataset, source, reopen=bool(classes))
    split = model_split(dataset, seen, name, data.val_split)
    return split if certain else unvouched(split, NO_RECORD)


def same_images(run: Run, split: Split, source: str) -> Split:
    """Another run's `split` of the dataset at `source`, with this run's classes, and a warning if it trained on any."""
    dataset = open_dataset(source, classes=run.config.data.classes, lenient=True)
    wanted = {example.image.name for example in split.examples}
    every = dataset.split("+".join((*dataset.splits, *dataset.lists)))
    examples = [example for example in every if example.image.name in wanted]
    split = replace(split, dataset=dataset, examples=examples, trained_on=0, warnings=())
    seen, certain = _seen_by(run, dataset, source, reopen=False)
    split = _counted(split, seen) if seen else split
    return split if certain else unvouched(split, NO_RECORD)
