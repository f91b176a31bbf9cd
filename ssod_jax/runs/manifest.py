"""`run.json`: what a run is. With the checkpoints, it is all that opening a run needs."""

import platform
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import msgspec

from ssod_jax.config.stored import completed
from ssod_jax.errors import UserError
from ssod_jax.io.files import write_atomically

FORMAT_VERSION = 1
MANIFEST_FILE = "run.json"
PACKAGES = ("ssod-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy")


def package_versions() -> dict[str, str]:
    installed = {name: found.version for name in PACKAGES for found in distributions(name=name)}
    return {"python": platform.python_version()} | installed


class _Versioned(msgspec.Struct):
    format_version: int


class Manifest(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    config: dict[str, Any]
    """By dotted key."""
    classes: tuple[str, ...]
    fingerprint: str
    """Of the training and validation examples."""
    versions: dict[str, str] = msgspec.field(default_factory=package_versions)

    def __post_init__(self) -> None:
        self.config = completed(self.config)

    def write(self, folder: Path) -> None:
        write_atomically(folder / MANIFEST_FILE, msgspec.json.format(msgspec.json.encode(self)))


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    if not path.is_file():
        raise UserError(f"{folder} is not a run folder: it has no {MANIFEST_FILE}.")
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=_Versioned).format_version
        if stored > FORMAT_VERSION:
            raise UserError(f"{folder} has format {stored}, and this release reads up to {FORMAT_VERSION}. Upgrade it.")
        return msgspec.json.decode(path.read_bytes(), type=Manifest)
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is damaged: {error}") from error
