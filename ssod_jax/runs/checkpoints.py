"""Orbax checkpoints. The best and the last are kept in separate folders, so neither can displace the other.

Each holds "weights", which predict, and a JSON "record". The last also holds the "state" that training resumes from.
"""

from pathlib import Path
from typing import Any, Self

import jax
import orbax.checkpoint as ocp

from ssod_jax.errors import UserError
from ssod_jax.runs.variables import check_arrays


class Shelf:
    """One folder of checkpoints, named by step. A save runs in the background, and appears whole or not at all."""

    def __init__(self, folder: Path, keep: int = 1) -> None:
        self.folder, self.keep = folder.resolve(), keep
        self._manager: ocp.CheckpointManager | None = None

    @property
    def steps(self) -> list[int]:
        return sorted(int(path.name) for path in self.folder.glob("*") if path.name.isdigit())

    def save(self, step: int, record: dict[str, Any], **trees: Any) -> None:
        if self._manager is None:
            options = ocp.CheckpointManagerOptions(max_to_keep=self.keep, cleanup_tmp_directories=True)
            self._manager = ocp.CheckpointManager(self.folder, options=options)
        items = {name: ocp.args.PyTreeSave(tree) for name, tree in trees.items()}
        self._manager.save(step, args=ocp.args.Composite(record=ocp.args.JsonSave(record), **items), force=True)

    def record(self, step: int) -> dict[str, Any]:
        return ocp.JsonCheckpointHandler().restore(ocp.path.step.epath.Path(self.folder / str(step) / "record"))

    def restore(self, step: int, item: str, like: dict[str, Any], sharding: jax.sharding.Sharding) -> dict[str, Any]:
        """The arrays of `like`, laid out by `sharding` whatever devices saved them."""
        path = self.folder / str(step) / item
        checkpointer = ocp.PyTreeCheckpointer()
        try:
            check_arrays(checkpointer.metadata(path).item_metadata.tree, like, f"The checkpoint {path}")
            layout = jax.tree.map(lambda leaf: ocp.ArrayRestoreArgs(sharding=sharding, dtype=leaf.dtype), like)
            return checkpointer.restore(path, args=ocp.args.PyTreeRestore(like, restore_args=layout))
        except UserError:
            raise
        except Exception as error:  # Orbax and TensorStore report damage with all kinds of exception.
            raise UserError(f"The checkpoint {path} is damaged: {str(error).splitlines()[0][:200]}") from error

    def wait(self) -> None:
        """Returns once the last save is on disk, or raises what went wrong with it."""
        if self._manager:
            self._manager.wait_until_finished()


class Checkpoints:
    def __init__(self, run_folder: Path, keep: int = 1) -> None:
        self.best = Shelf(run_folder / "checkpoints" / "best")
        self.last = Shelf(run_folder / "checkpoints" / "last", keep)

    def find(self, name: str | int) -> tuple[Shelf, int]:
        """`best`, `last` or a step. Without validation, the best is the last."""
        shelves = (self.last, self.best) if name == "last" else (self.best, self.last)
        for shelf in shelves:
            steps = [step for step in shelf.steps if str(name) in ("best", "last", str(step))]
            if steps:
                return shelf, steps[-1]
        kept = sorted({*self.best.steps, *self.last.steps})
        if not kept:
            raise UserError(f"{self.last.folder.parents[1]} has no checkpoint yet.")
        raise UserError(f"No checkpoint {name!r}. Choose from: best, last, {', '.join(map(str, kept))}.")

    def best_record(self) -> dict[str, Any] | None:
        return self.best.record(self.best.steps[-1]) if self.best.steps else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.best.wait()
        self.last.wait()
