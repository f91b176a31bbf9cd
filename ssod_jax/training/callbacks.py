"""What watches a run: the contract, and the writers that every run has."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import cv2
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from tensorboardX import summary
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from ssod_jax.backend.devices import is_leader
from ssod_jax.config.overrides import flatten
from ssod_jax.errors import UserError
from ssod_jax.registry import CALLBACKS
from ssod_jax.runs.logs import METRICS_FILE, append_metrics, rewind_metrics
from ssod_jax.runs.run import Run
from ssod_jax.training.validation import Validated

log = logging.getLogger(__name__)

type Row = dict[str, Any]
"""A line of `metrics.jsonl`: "step", "minutes", and metrics such as "train/loss" or "val/coco_ap"."""

LINE_SECONDS, FLUSH_SECONDS = 30, 10


class Callback:
    """Watches a run, on the job's first process alone. Override what you need, and name it in `train.callbacks`.

    A resumed run starts its callbacks anew, and repeats the steps since its last save. An exception ends the run.
    """

    def on_start(self, run: Run, step: int) -> None:
        """`step` is 0, or the step that the run resumes from."""

    def on_step(self, step: int, steps: int | None) -> None:
        """The step may still be running. A timed run learns how many `steps` it has as it goes."""

    def on_log(self, row: Row) -> None:
        """Every `train.log_every` steps, and for each validation."""

    def on_validation(self, result: Validated) -> None:
        """Follows that validation's row."""

    def on_end(self, run: Run) -> None:
        """However it ended, provided `on_start` returned. `run.finished` is false if it was stopped or failed."""


class Callbacks:
    """Tells several at once."""

    def __init__(self, members: Sequence[Callback]) -> None:
        self.members = members

    def on_step(self, step: int, steps: int | None) -> None:
        for member in self.members:
            member.on_step(step, steps)

    def on_log(self, step: int, seconds: float, group: str, metrics: dict[str, float]) -> None:
        """JSON has no NaN or infinity, so such a metric is left out."""
        named = {f"{group}/{name}": value for name, value in metrics.items() if math.isfinite(value)}
        for member in self.members:
            member.on_log({"step": step, "minutes": round(seconds / 60, 4)} | named)

    def on_validation(self, result: Validated, seconds: float) -> None:
        images = {"preview_images": len(result.examples)} if result.preview else {}
        self.on_log(result.step, seconds, "val", result.scores | images)
        for member in self.members:
            member.on_validation(result)


@contextmanager
def watching(run: Run, step: int) -> Iterator[Callbacks]:
    """Starts the built-in writers and the config's callbacks, and ends them."""
    members: list[Callback] = []
    if is_leader():
        members = [JsonLines(), TensorBoard(), Display(), *(make() for make in CALLBACKS.chain(run.config))]
    with ExitStack() as stack:
        for member in members:
            member.on_start(run, step)
            stack.callback(member.on_end, run)
        yield Callbacks(members)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"Could not write to {path}: {error.strerror or error}."
        raise UserError(f"{problem} Make room, and repeat the command to go on from the last save.") from error


class JsonLines(Callback):
    def on_start(self, run: Run, step: int) -> None:
        self.folder = run.path
        with _writing(self.folder / METRICS_FILE):
            self.written = {(row["step"], *row) for row in rewind_metrics(self.folder, step)[-1:]}

    def on_log(self, row: Row) -> None:
        if (row["step"], *row) not in self.written:  # A resumed run may begin by repeating a validation.
            with _writing(self.folder / METRICS_FILE):
                append_metrics(self.folder, row)


class TensorBoard(Callback):
    """Writes on the caller's thread. tensorboardX's own dies of a failed write, and then blocks its caller for ever."""

    def on_start(self, run: Run, step: int) -> None:
        self.path, self.flushed_at = run.path / "tensorboard" / f"events.out.tfevents.{time.time():.6f}", 0.0
        with _writing(self.path):
            self.path.parent.mkdir(exist_ok=True)
            self.file = RecordWriter(str(self.path))
        self._write(0, file_version="brain.Event:2")
        self._write(step + 1, session_log=SessionLog(status=SessionLog.START))  # Hides the steps that will run again.
        # Indented, Markdown shows it as it is.
        settings = "\n".join(f"    {key} = {value!r}" for key, value in sorted(flatten(run.config).items()))
        self._write(step, summary=summary.text("config", settings))

    def on_log(self, row: Row) -> None:
        self._scalars(row["step"], {name: value for name, value in row.items() if "/" in name})

    def on_validation(self, result: Validated) -> None:
        self._scalars(result.step, {f"val_by_class/{name}": value for name, value in result.class_scores.items()})
        for number, picture in enumerate(result.pictures()):
            jpeg = cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
            height, width, channels = picture.shape
            image = Summary.Image(height=height, width=width, colorspace=channels, encoded_image_string=jpeg)
            self._write(result.step, summary=Summary(value=[Summary.Value(tag=f"predictions/{number}", image=image)]))

    def on_end(self, run: Run) -> None:
        with _writing(self.path):
            self.file.close()

    def _scalars(self, step: int, values: dict[str, float]) -> None:
        tags = (name.encode(errors="replace") for name in values)
        tagged = [Summary.Value(tag=tag, simple_value=value) for tag, value in zip(tags, values.values(), strict=True)]
        self._write(step, summary=Summary(value=tagged))

    def _write(self, step: int, **content: Any) -> None:
        with _writing(self.path):
            self.file.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())
            if time.monotonic() - self.flushed_at > FLUSH_SECONDS:
                self.file.flush()
                self.flushed_at = time.monotonic()


class Display(Callback):
    """A bar on a terminal, and now and then a line anywhere else."""

    def on_start(self, run: Run, step: int) -> None:
        console = Console(stderr=True)
        columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("left  {task.description}")
        self.bar = Progress(*columns, console=console, disable=not console.is_terminal, transient=True)
        self.task = self.bar.add_task("compiling", total=None, completed=step)
        self.last_line, self.best = time.monotonic(), run.summary["best_score"]
        if not self.bar.disable:
            self.bar.start()

    def on_step(self, step: int, steps: int | None) -> None:
        self.bar.update(self.task, completed=step, total=steps)

    def on_log(self, row: Row) -> None:
        if "train/loss" not in row:
            return
        text = f"loss {row['train/loss']:.3f}, {row['train/images_per_second']:.1f} images/s"
        self.bar.update(self.task, description=text)
        if self.bar.disable and time.monotonic() - self.last_line > LINE_SECONDS:
            task, self.last_line = self.bar.tasks[0], time.monotonic()
            left = f" of {task.total}, {task.time_remaining / 60:.1f} min left" if task.time_remaining else ""
            log.info("Step %d%s: %s", row["step"], left, text)

    def on_validation(self, result: Validated) -> None:
        if result.preview:
            note = f"a preview on {len(result.examples)} images"
        else:
            self.best = max(self.best or 0.0, result.score)
            note = f"best {self.best:.4f}"
        log.info("Step %d: validation %s %.4f (%s)", result.step, result.metric, result.score, note)

    def on_end(self, run: Run) -> None:
        if not self.bar.disable:
            self.bar.stop()
