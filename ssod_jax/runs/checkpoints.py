"""Orbax checkpoints. The best and the last are kept in separate folders, so neither can displace the other.

Each holds "weights", which predict, and a JSON "record". The last also holds the "state" that training resumes from.
"""

import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

import jax
import orbax.checkpoint as ocp
from etils import epath

from ssod_jax.backend.compiling import release_freed_memory
from ssod_jax.detectors.variables import check_arrays
from ssod_jax.errors import UserError

WRITING_GB: Any = 0.25
"""The most of a tree that is being written at once. Each array is copied several times on its way to the disk."""


@contextmanager
def _explained(problem: str) -> Iterator[None]:
    """Orbax and TensorStore report damage and full disks with all kinds of exception, some of them pages long."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = re.split(r" \[[a-z_ ]+=", str(error))[0]  # TensorStore appends its settings and source lines.
        raise UserError(f"{problem}: {textwrap.shorten(cause, 600)}") from error


class _OrbaxManager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """Orbax would ask JAX's pre-emption service, which a job turns off so that the loop gets SIGTERM."""
        return False


class CheckpointManager:
    """One folder of checkpoints, named by step. A save runs in the background, and appears whole or not at all."""

    def __init__(self, folder: Path, keep: int = 1) -> None:
        self.folder, self.keep = folder.resolve(), keep
        self._manager: _OrbaxManager | None = None
        self._unsaved = f"Could not save in {self.folder}, whose earlier checkpoint is unharmed"

    @property
    def steps(self) -> list[int]:
        return sorted(int(path.name) for path in self.folder.glob("*") if path.name.isdigit())

    def save(self, step: int, record: dict[str, Any], **trees: Any) -> None:
        self.wait()  # Orbax would too, but with a warning.
        if self._manager is None:
            options = ocp.CheckpointManagerOptions(max_to_keep=self.keep, cleanup_tmp_directories=True)
            handlers: dict[str, Any] = {"record": ocp.JsonCheckpointHandler()}
            handlers |= {name: ocp.PyTreeCheckpointHandler(save_concurrent_gb=WRITING_GB) for name in trees}
            self._manager = _OrbaxManager(self.folder, options=options, item_handlers=handlers)
        release_freed_memory()
        items = {name: ocp.args.PyTreeSave(tree) for name, tree in trees.items()}
        with _explained(self._unsaved):
            self._manager.save(step, args=ocp.args.Composite(record=ocp.args.JsonSave(record), **items), force=True)

    def record(self, step: int) -> dict[str, Any]:
        path = epath.Path(self.folder, str(step), "record")
        with _explained(f"The checkpoint {path} is damaged"):
            return ocp.JsonCheckpointHandler().restore(path)

    def restore(self, step: int, item: str, like: dict[str, Any], sharding: jax.sharding.Sharding) -> dict[str, Any]:
        """The arrays of `like`, laid out by `sharding` whatever devices saved them."""
        # A bare handler, unlike a checkpointer, does not wait for other hosts to restore too.
        path, handler = epath.Path(self.folder, str(step), item), ocp.PyTreeCheckpointHandler()
        with _explained(f"The checkpoint {path} is damaged"):
            check_arrays(handler.metadata(path).tree, like, f"The checkpoint {path}")
            layout = jax.tree.map(lambda leaf: ocp.ArrayRestoreArgs(sharding=sharding, dtype=leaf.dtype), like)
            return handler.restore(path, args=ocp.args.PyTreeRestore(like, restore_args=layout))

    def wait(self) -> None:
        """Returns once the last save is on disk, or raises what went wrong with it."""
        if self._manager:
            with _explained(self._unsaved):
                self._manager.wait_until_finished()

    def close(self) -> None:
        self.wait()
        if self._manager:
            self._manager.close()


class Checkpoints:
    def __init__(self, run_folder: Path, keep: int = 1) -> None:
        self.best = CheckpointManager(run_folder / "checkpoints" / "best")
        self.last = CheckpointManager(run_folder / "checkpoints" / "last", keep)

    @property
    def steps(self) -> list[int]:
        return sorted({*self.best.steps, *self.last.steps})

    def find(self, name: str | int) -> tuple[CheckpointManager, int]:
        """`best`, `last` or a step. Without validation, the best is the last."""
        managers = (self.last, self.best) if name == "last" else (self.best, self.last)
        for manager in managers:
            steps = [step for step in manager.steps if str(name) in ("best", "last", str(step))]
            if steps:
                return manager, steps[-1]
        if not self.steps:
            raise UserError(f"{self.last.folder.parents[1]} has no checkpoint yet.")
        raise UserError(f"No checkpoint {name!r}. Choose from: best, last, {', '.join(map(str, self.steps))}.")

    def read[Result](self, name: str | int, read: Callable[[CheckpointManager, int], Result]) -> Result:
        """Calls `read` on the checkpoint of that name, and again if training has replaced it meanwhile."""
        failed = None
        while True:
            manager, step = self.find(name)
            try:
                return read(manager, step)
            except UserError:
                # Training deletes a checkpoint only once it has written a newer one.
                if manager.steps[-1:] == [step] or step == failed:
                    raise
                failed = step

    def best_record(self) -> dict[str, Any] | None:
        return self.read("best", CheckpointManager.record) if self.best.steps else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with closing(self.last):
            self.best.close()
