"""What a run is: `run.json`, which with the checkpoints is all that opening it needs, and the images it saw."""

import hashlib
import platform
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, Self

import msgspec

from ssod_jax.config.ready import run_file
from ssod_jax.config.stored import completed
from ssod_jax.errors import UserError
from ssod_jax.io.files import write_atomically
from ssod_jax.types import Example

FORMAT_VERSION = 2
MANIFEST_FILE = "run.json"
IMAGES_FILE = "images.json"
PACKAGES = ("ssod-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy")


def package_versions() -> dict[str, str]:
    installed = {name: found.version for name in PACKAGES for found in distributions(name=name)}
    return {"python": platform.python_version()} | installed


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=6).hexdigest()


def _identity(example: Example) -> tuple[str, str]:
    """Digests of its content, which survives a new name or new labels, and of those, which survive saving it again."""
    named = f"{example.id}:{example.width}:{example.height}".encode(errors="surrogateescape")
    content = _digest(getattr(example.image, "stamp", b"") or named)
    return content, _digest(named + (example.boxes.tobytes() or content.encode()))


class SeenImages(msgspec.Struct):
    """The images that a run trained and validated on. They are recognised in any folder, split or format."""

    train: list[tuple[str, str]]
    val: list[tuple[str, str]]

    @classmethod
    def of(cls, train: Sequence[Example], val: Sequence[Example] | None) -> Self:
        return cls(list(map(_identity, train)), list(map(_identity, val or ())))

    @classmethod
    def decode(cls, content: bytes | str, place: Path) -> Self:
        try:
            return msgspec.json.decode(content, type=cls)
        except msgspec.DecodeError as error:
            raise UserError(f"{place} is damaged: {error}") from error

    def trained_on(self, examples: Sequence[Example]) -> list[Example]:
        """Copies of training images count too."""
        known = {digest for identity in self.train for digest in identity}
        return [example for example in examples if not known.isdisjoint(_identity(example))]

    def validated_on(self, examples: Sequence[Example]) -> list[Example]:
        """A copy counts only where the image itself is gone."""
        identities, wanted = list(map(_identity, examples)), set(self.val)
        gone = {digest for identity in wanted.difference(identities) for digest in identity}
        train = set(self.train)
        return [
            example
            for example, identity in zip(examples, identities, strict=True)
            if identity in wanted or (identity not in train and not gone.isdisjoint(identity))
        ]


def read_seen_images(folder: Path) -> SeenImages | None:
    """None for a run that is older than this record."""
    content = run_file(folder, IMAGES_FILE)
    return None if content is None else SeenImages.decode(content, folder / IMAGES_FILE)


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
    images: SeenImages | msgspec.UnsetType = msgspec.UNSET
    """Written to a file of its own, since it is long."""

    def __post_init__(self) -> None:
        self.config = completed(self.config)

    def write(self, folder: Path) -> None:
        rest = msgspec.structs.replace(self, images=msgspec.UNSET)
        write_atomically(folder / MANIFEST_FILE, msgspec.json.format(msgspec.json.encode(rest)))
        if self.images:
            write_atomically(folder / IMAGES_FILE, msgspec.json.encode(self.images))


def read_manifest(folder: Path) -> Manifest:
    if (content := run_file(folder, MANIFEST_FILE)) is None:
        raise UserError(f"{folder} is not a run folder: it has no {MANIFEST_FILE}.")
    try:
        stored = msgspec.json.decode(content, type=_Versioned).format_version
        if stored > FORMAT_VERSION:
            raise UserError(f"{folder} has format {stored}, and this release reads up to {FORMAT_VERSION}. Upgrade it.")
        return msgspec.json.decode(content, type=Manifest)
    except msgspec.DecodeError as error:
        raise UserError(f"{folder / MANIFEST_FILE} is damaged: {error}") from error
