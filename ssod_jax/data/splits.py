"""Which images train and which validate, and a digest that tells whether they have changed."""

import hashlib
import logging
from collections.abc import Sequence

import numpy as np

from ssod_jax.data.dataset import Dataset
from ssod_jax.data.probing import duplicates
from ssod_jax.errors import UserError
from ssod_jax.types import Example

log = logging.getLogger(__name__)


def stable_fraction(name: str, purpose: str) -> float:
    """A number in [0, 1) that depends on the name alone, so that new files never move old ones between splits."""
    digest = hashlib.blake2b(f"{purpose}:{name}".encode(errors="surrogateescape"), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48


def spread(examples: Sequence[Example], most: int) -> list[Example]:
    """Up to `most` of them, taken evenly, since a split is often sorted by class or by scene."""
    count = min(most, len(examples))
    return [examples[index * len(examples) // count] for index in range(count)]


def training_splits(
    dataset: Dataset, train_split: str, val_split: str, holdout: float
) -> tuple[Sequence[Example], Sequence[Example] | None]:
    """`val_split` is a split's name, "none", "holdout" (that share of the training split) or "auto"."""
    train = _labelled(dataset, train_split)
    if not any(example.trainable.any() for example in train):
        raise UserError(f"The split {train_split!r} has no objects to train on.")
    if val_split == "auto":
        val_split = "val" if _can_validate(dataset, train_split) else "holdout"
    if val_split == "none":
        return train, None
    if val_split == "holdout":
        return _hold_out(dataset, train, holdout)
    val = _labelled(dataset, val_split)
    if shared := _shared(train, val):
        raise UserError(
            f"The validation split {val_split!r} overlaps the training split {train_split!r} in {len(shared)} "
            f"image(s), such as {shared[0].image.name}. Separate them, or set data.val_split to holdout or none."
        )
    unlearnable = _present(dataset, val) - _present(dataset, train)
    if strangers := sorted(dataset.undeclared & unlearnable):
        raise UserError(
            f"The split {val_split!r} has classes that {train_split!r} lacks: {', '.join(map(repr, strangers))}. "
            "Correct the labels, or list the classes to keep in data.classes."
        )
    if unlearnable:
        names = ", ".join(sorted(unlearnable))
        log.warning("Note: these classes have objects in %r but none in %r: %s.", val_split, train_split, names)
    return train, val


def _labelled(dataset: Dataset, name: str) -> Sequence[Example]:
    if not dataset.is_labelled(name):
        raise UserError(f"The split {name!r} has no labels, so it can neither train nor validate.")
    return dataset.split(name)


def _can_validate(dataset: Dataset, train_split: str) -> bool:
    """Training on `trainval` uses val up by choice. A val that overlaps `train` itself is left to be refused."""
    if not dataset.has_split("val") or not dataset.is_labelled("val"):
        return False
    if train_split == "train":
        return True
    train, val = dataset.split(train_split), dataset.split("val")
    # A folder for `trainval` holds copies.
    copies = duplicates({"train": train, "val": val}) if "trainval" in train_split else ()
    return not (_shared(train, val) or any(len({split for split, _ in group}) > 1 for group in copies))


def _shared(train: Sequence[Example], val: Sequence[Example]) -> list[Example]:
    names = {example.image.name for example in train}
    return [example for example in val if example.image.name in names]


def _present(dataset: Dataset, examples: Sequence[Example]) -> set[str]:
    return {dataset.classes[label] for label in np.unique(np.concatenate([example.labels for example in examples]))}


def _hold_out(
    dataset: Dataset, examples: Sequence[Example], share: float
) -> tuple[Sequence[Example], Sequence[Example] | None]:
    if not 0 < share < 1:
        raise UserError(f"data.holdout must lie between 0 and 1, not {share}.")
    draws = np.array([stable_fraction(dataset.groups.get(example.id, example.id), "holdout") for example in examples])
    places = {example: place for place, example in enumerate(examples)}
    for group in duplicates({"": examples}):  # Identical images fall on one side.
        twins = sorted((example for _, example in group), key=lambda example: example.id)
        if not any(twin.id in dataset.groups for twin in twins):
            draws[[places[twin] for twin in twins]] = draws[places[twins[0]]]
    # However few the images, neither side is empty unless there is only one.
    held = (((draws < share) | (draws == draws.min())) & (draws < draws.max())).tolist()
    train = [example for example, out in zip(examples, held, strict=True) if not out]
    return train, [example for example, out in zip(examples, held, strict=True) if out] or None


def fingerprint(train: Sequence[Example], val: Sequence[Example] | None = None) -> str:
    """Changes with any label, and any image's or mask's stamp, but not when the folder moves. It reads no file."""
    return _digest(train) + (_digest(val) if val else "")


def _digest(examples: Sequence[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        digest.update(f"{example.id}:{example.width}:{example.height}".encode(errors="surrogateescape"))
        arrays = example.boxes, example.labels, example.difficult, example.crowd
        digest.update(b"".join([array.tobytes() for array in arrays]))
        digest.update(getattr(example.image, "stamp", b"") + getattr(example.mask, "stamp", b""))
    return digest.hexdigest()[:16]
