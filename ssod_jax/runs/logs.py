"""A run's metrics, as JSON lines."""

import json
from pathlib import Path
from typing import Any

from ssod_jax.io.files import write_atomically

METRICS_FILE = "metrics.jsonl"


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    path = folder / METRICS_FILE
    # Whatever follows the last newline is a row that a kill cut short.
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def rewind_metrics(folder: Path, step: int) -> list[dict[str, Any]]:
    """Drops the rows after the step that training resumes from, since those steps will run again. Returns the rest."""
    kept = [row for row in read_metrics(folder) if row["step"] <= step]
    write_atomically(folder / METRICS_FILE, "".join(json.dumps(row) + "\n" for row in kept).encode())
    return kept


def append_metrics(folder: Path, row: dict[str, Any]) -> None:
    with (folder / METRICS_FILE).open("a") as file:
        file.write(json.dumps(row, allow_nan=False) + "\n")
