"""What a user may change in a model after training: the threshold, the classes shown, and a few config keys."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from ssod_jax.errors import UserError, unknown
from ssod_jax.inference.inputs import AsIs
from ssod_jax.inference.merging import Nms, Vote
from ssod_jax.inference.spec import ModelSpec

log = logging.getLogger(__name__)

IMAGE_SIZE = "data.image_size"
ONLY_IN_TRAINING = ("predict.metric", "predict.false_share")
SPEC_FIELDS: dict[str, tuple[type, str, float, float]] = {
    "predict.min_score": (ModelSpec, "min_score", 0, 1),
    "predict.max_detections": (ModelSpec, "max_detections", 1, 10_000),
    "predict.nms_iou": (Nms, "iou", 0, 1),
    "predict.vote_iou": (Vote, "iou", 0, 0.99),
    "predict.votes": (Vote, "votes", 1, 9),
}
"""An exported file has no config. These keys stand for a field of its spec, which has a least and a most."""


def check_keys(config: Mapping[str, Any]) -> None:
    for key in config:
        if key != IMAGE_SIZE and not key.startswith("predict."):
            raise UserError(f"{key} cannot change after training. Only {IMAGE_SIZE} and predict.* can.")
        if key in ONLY_IN_TRAINING:
            log.warning("%s changes no prediction: training uses it to choose a checkpoint or a threshold.", key)


def class_names(written: str | Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    """Commas separate names, except in a name that is `known`."""
    items = [written] if isinstance(written, str) else written
    names = (name for item in items for name in ([item] if item in known else map(str.strip, item.split(","))))
    return tuple(dict.fromkeys(filter(None, names)))


def narrowed(spec: ModelSpec, threshold: float | None, classes: str | Sequence[str] | None) -> ModelSpec:
    """With another default threshold, and finding only `classes`."""
    if threshold is not None:
        if not 0 <= threshold <= 1:
            raise UserError(f"The threshold must be from 0 to 1, not {threshold:g}.")
        spec = replace(spec, threshold=float(threshold))
    if classes is not None:
        if not (names := class_names(classes, spec.classes)):
            raise UserError("The list of classes is empty.")
        known = (isinstance(spec.input, AsIs) and spec.only) or spec.classes  # NMS in the file has dropped the rest.
        if strangers := [name for name in names if name not in known]:
            raise unknown("class", strangers[0], known)
        spec = replace(spec, only=names)
    return spec


def overridden(spec: ModelSpec, config: Mapping[str, Any]) -> ModelSpec:
    """An exported file's spec with config keys set. Text is read as the type of its field."""
    check_keys(config)
    known = [key for key, (kind, *_) in SPEC_FIELDS.items() if kind in (ModelSpec, type(spec.merge))]
    for key, value in config.items():
        cure = f"Export its run again with --config.{key}={value}."
        if isinstance(spec.input, AsIs):
            raise UserError(f"A file with NMS inside cannot change {key}. {cure}")
        if key not in known:
            raise UserError(f"An exported file cannot change {key}, only {', '.join(known)}. {cure}")
        kind, field, least, most = SPEC_FIELDS[key]
        try:
            number = msgspec.convert(float(value), kind.__annotations__[field], strict=False)
            if not least <= number <= most:
                raise ValueError(number)
        except (ValueError, TypeError, msgspec.ValidationError) as error:
            whole = "whole " * (kind.__annotations__[field] is int)
            raise UserError(f"{key} takes a {whole}number from {least:g} to {most:g}, not {value!r}.") from error
        changes = {field: number}
        spec = replace(spec, **changes) if kind is ModelSpec else replace(spec, merge=replace(spec.merge, **changes))
    return spec
