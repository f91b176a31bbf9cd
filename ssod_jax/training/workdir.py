"""Starting a run folder, or making sure that the one there is the same run."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from ssod_jax.backend import devices
from ssod_jax.config.overrides import differences, flatten, unflatten
from ssod_jax.data.splits import fingerprint
from ssod_jax.errors import UserError
from ssod_jax.registry import drop_unchosen_settings, with_part_settings
from ssod_jax.runs.checkpoints import Checkpoints
from ssod_jax.runs.lock import Busy, hold
from ssod_jax.runs.logs import read_metrics
from ssod_jax.runs.manifest import MANIFEST_FILE, Manifest, SeenImages, read_manifest
from ssod_jax.types import Example

FREE_TO_CHANGE = ("data.source", "data.masks", "data.workers", "train.log_every", "train.save_seconds", "train.keep")
"""These do not affect the result. A dataset may move, since its fingerprint is compared."""


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """The leader takes the folder's lock, and tells the other hosts if it could not, so that none waits for it."""
    with ExitStack() as stack:
        held = False
        try:
            if devices.is_leader():
                stack.enter_context(hold(folder))
                held = True
        finally:
            held = devices.from_all_hosts(held)[0]
        if not held:
            raise Busy(f"The job's first process could not claim {folder}.")
        yield


def stored_config(folder: Path) -> dict[str, Any] | None:
    """None if there is no run to continue: a false start has nothing to protect."""
    begun = (folder / MANIFEST_FILE).exists() and (read_metrics(folder) or Checkpoints(folder).steps)
    return flatten(read_manifest(folder).config) if begun else None


def manifest_for(
    folder: Path, config: ConfigDict, classes: tuple[str, ...], train: Sequence[Example], val: Sequence[Example] | None
) -> Manifest:
    data = fingerprint(train, val)
    manifest = Manifest(config=flatten(config), classes=classes, fingerprint=data, images=SeenImages.of(train, val))
    if not (folder / MANIFEST_FILE).exists():
        if any(not path.name.startswith(".") for path in folder.glob("*") if path.suffix not in (".log", ".out")):
            raise UserError(f"{folder} holds other files. Choose a new or empty --workdir.")
        return manifest
    if stored_config(folder) is None:
        return manifest
    stored = read_manifest(folder)
    # A setting that one of its parts has gained since takes its default, as it does when the run is opened.
    before = drop_unchosen_settings(with_part_settings(unflatten(stored.config)))
    changed = differences(flatten(before), manifest.config)
    changes = [text for key, text in changed.items() if key not in FREE_TO_CHANGE]
    if not changes and (stored.fingerprint, stored.classes) != (data, classes):
        changes = ["the dataset's images or labels have changed"]
    if changes:
        advice = f"Choose a new --workdir, or continue that run as it was with `ssod train --workdir={folder}`."
        raise UserError(f"{folder} holds another run: {'; '.join(changes)}. {advice}")
    manifest.versions = stored.versions
    return manifest
