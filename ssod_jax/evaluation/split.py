"""Which images a model is scored on."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ssod_jax.data.dataset import CocoIds, Dataset, canonical_split
from ssod_jax.data.sources import absolute_source, open_dataset
from ssod_jax.data.splits import training_splits
from ssod_jax.errors import UserError
from ssod_jax.types import Example

if TYPE_CHECKING:
    from ssod_jax.runs.run import Run

log = logging.getLogger(__name__)

HOLDOUT = "holdout"


@dataclass(frozen=True)
class Split:
    dataset: Dataset
    name: str
    examples: Sequence[Example]
    """In the order of their COCO ids, since that is how pycocotools ranks equal scores."""
    ids: CocoIds
    labelled: bool

    def require_labels(self, advice: str = "") -> None:
        if not self.labelled:
            raise UserError(f"The split {self.name!r} has no labels, so it cannot be scored. {advice}".strip())


def _split(dataset: Dataset, name: str, examples: Sequence[Example], within: str) -> Split:
    ids = dataset.coco_ids(within)
    ordered = sorted(examples, key=lambda example: (isinstance(key := ids.images[example.id], str), key))
    return Split(dataset, name, ordered, ids, dataset.is_labelled(within))


def dataset_split(dataset: Dataset, name: str | None = None) -> Split:
    name = canonical_split(name or dataset.default_eval_split)
    return _split(dataset, name, dataset.split(name), name)


def run_split(
    run: Run, source: str | None = None, name: str | None = None, classes: Sequence[str] | None = None
) -> Split:
    """The split `name` of the dataset at `source`. "holdout" names the images that the run held out.

    The defaults are the run's own dataset, its validation images, and its choice of classes. Naming its own
    dataset changes none of them: its `val` may be what the run trained on.
    """
    data = run.config.data
    own = not source or absolute_source(source) == data.source
    try:
        dataset = open_dataset(source or data.source, classes=classes or data.classes, lenient=not (own or classes))
    except UserError as error:
        if source or classes:
            raise
        raise UserError(f"{error} If the run's dataset has moved, pass --data.") from error
    if not own and name != HOLDOUT:
        return dataset_split(dataset, name)
    train, val = training_splits(dataset, data.train_split, data.val_split, data.holdout)
    held_out = val is not None and val[0] in dataset.split(data.train_split)
    if val is not None and held_out and name in (None, HOLDOUT):
        return _split(dataset, HOLDOUT, val, data.train_split)
    if name == HOLDOUT and not dataset.has_split(name):
        raise UserError("This run held out no images. Name another split.")
    if name is None and val is not None:
        name = "val" if data.val_split == "auto" else data.val_split
    elif name is None and dataset.has_split("test") and dataset.is_labelled("test") and data.train_split != "train":
        name = "test"  # Training on more than `train` has most likely used `val` up.
    split = dataset_split(dataset, name)
    if seen := len(set(train).intersection(split.examples)):
        log.warning("The run trained on %d of the %d images in %r.", seen, len(split.examples), split.name)
    return split
