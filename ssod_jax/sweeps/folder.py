"""What a sweep's folder holds. `ssod sweep` writes it, and the report reads nothing else."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from ssod_jax.config.stored import completed
from ssod_jax.errors import UserError
from ssod_jax.io.files import write_atomically

type Overrides = dict[str, Any]


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """How an experiment's trials are scored and compared. An experiment file may set one as `REPORT`."""

    split: str = ""
    """Each finished trial is scored on it. It plays no part in choosing a checkpoint or a config."""
    metric: str = ""
    """The metric that the tables show. By default, the one that chooses checkpoints."""
    fps: bool = False
    names: dict[str, Overrides] = {}
    """What to call configs. Differences are taken from the first of these, or else from the first trial's config."""
    quoted: dict[str, dict[str, float]] = {}
    """Published percentages to show beside ours: for each method, by class name and under "mean". Also "fps"."""
    quoted_from: str = ""


class Trial(msgspec.Struct, frozen=True):
    overrides: Overrides
    fingerprint: str = ""
    """Of its training and validation examples."""


class SweepManifest(msgspec.Struct, kw_only=True):
    name: str
    purpose: str
    config: dict[str, Any]
    """The base config, by dotted key."""
    report: Report
    trials: list[Trial]
    """A trial's number is its place here, and never changes."""

    def __post_init__(self) -> None:
        self.config = completed(self.config)


class Outcome(msgspec.Struct, kw_only=True):
    status: Literal["done", "failed"]
    error: str = ""
    steps: int | None = None
    minutes: float | None = None
    metric: str = ""
    """The metric that chose its checkpoint."""
    validation: dict[str, float | None] = {}
    split: str = ""
    scores: dict[str, float | None] = {}
    """On `split`."""
    class_scores: dict[str, dict[str, float]] = {}
    """By metric and class."""
    fps: float | None = None


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @property
    def manifest_file(self) -> Path:
        return self.path / "sweep.json"

    def run(self, number: int) -> Path:
        return self.path / "trials" / f"{number:03d}"

    def outcome_file(self, number: int) -> Path:
        return self.path / "outcomes" / f"{number:03d}.json"

    def manifest(self) -> SweepManifest:
        return _read(self.manifest_file, SweepManifest)

    def outcome(self, number: int) -> Outcome | None:
        """None for a trial that is running, was cut short or has not begun."""
        try:
            return _read(self.outcome_file(number), Outcome)
        except FileNotFoundError:
            return None

    def outcomes(self) -> dict[int, Outcome]:
        numbers = range(len(self.manifest().trials))
        return {number: outcome for number in numbers if (outcome := self.outcome(number))}


def write_record(path: Path, record: SweepManifest | Outcome) -> None:
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, msgspec.json.format(msgspec.json.encode(record)))


def describe(overrides: Overrides) -> str:
    shown = {key: f"{value:.4g}" if isinstance(value, float) else value for key, value in overrides.items()}
    return ", ".join(f"{key}={value}" for key, value in shown.items()) or "the base config"


def _read[Record](path: Path, kind: type[Record]) -> Record:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is damaged: {error}") from error
