"""What two runs must agree on to count as the same run."""

import jax
import numpy as np
import orbax.checkpoint as ocp

from ssod_jax.runs.checkpoints import Checkpoints

TIMINGS = ("minutes", "train/images_per_second", "train/data_wait")


def stored_bits(run):
    """Every array of the best and last checkpoints, the optimizer's included."""
    bits, checkpoints, handler = {}, Checkpoints(run.path), ocp.PyTreeCheckpointHandler()
    for manager, item in (checkpoints.best, "weights"), (checkpoints.last, "weights"), (checkpoints.last, "state"):
        path = manager.folder / str(manager.steps[-1]) / item
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), handler.metadata(path).tree)
        arrays = handler.restore(path, args=ocp.args.PyTreeRestore(restore_args=as_numpy))
        for name, array in jax.tree.leaves_with_path(arrays):
            bits[str(path.relative_to(run.path)), jax.tree_util.keystr(name)] = array.tobytes()
    return bits


def untimed(rows):
    return [{key: value for key, value in row.items() if key not in TIMINGS} for row in rows]
