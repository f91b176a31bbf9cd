"""A run's figures, as JSON lines and as TensorBoard events."""

import json
import math
from pathlib import Path
from typing import Any, Self

from ssod_jax.io.files import write_atomically

METRICS_FILE = "metrics.jsonl"


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    path = folder / METRICS_FILE
    # Whatever follows the last newline is a row that a kill cut short.
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


class MetricsLog:
    """Opened at the step that training resumes from. Later rows are dropped, since those steps will run again."""

    def __init__(self, folder: Path, step: int) -> None:
        from tensorboardX import SummaryWriter

        kept = "".join(json.dumps(row) + "\n" for row in read_metrics(folder) if row["step"] <= step)
        write_atomically(folder / METRICS_FILE, kept.encode())
        self._lines = (folder / METRICS_FILE).open("a", buffering=1)
        self._events = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1, flush_secs=10)

    def write(self, step: int, minutes: float, group: str, metrics: dict[str, float]) -> None:
        """JSON has no NaN or infinity, so such a figure is left out."""
        named = {f"{group}/{name}": value for name, value in metrics.items() if math.isfinite(value)}
        self._lines.write(json.dumps({"step": step, "minutes": round(minutes, 4)} | named) + "\n")
        for name, value in named.items():
            self._events.add_scalar(name, value, step)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lines.close()
        self._events.close()
