"""Setting JAX up, and laying arrays over the devices of one or several hosts."""

import ctypes
import functools
import os
import platform
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ssod_jax.types import Batch

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8
# LLVM's higher levels take half as long again to compile these simple loops, and make them no quicker.
COMPILER_OPTIONS = {"cpu": {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}}


@functools.cache
def start() -> None:
    """Call before JAX first computes."""
    if not jax.config.jax_compilation_cache_dir:
        cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "ssod-jax" / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    if platform.libc_ver()[0] == "glibc":
        _keep_freed_memory()


def _keep_freed_memory() -> None:
    """XLA allocates its CPU scratch space on every call. Left to itself, glibc hands that back to the kernel each
    time, and faulting the pages in again can take as long as the arithmetic."""
    for setting, value in ((M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1)):
        ctypes.CDLL(None).mallopt(setting, value)


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` with the platform's compiler options."""
    return jax.jit(function, compiler_options=COMPILER_OPTIONS.get(jax.default_backend()), **options)


def join_hosts() -> None:
    """Connects to the other processes of a job, if the environment names any."""
    if jax.distributed.is_initialized():
        return
    if "JAX_NUM_PROCESSES" in os.environ:
        address = os.environ.get("JAX_COORDINATOR_ADDRESS")
        count, index = (int(os.environ[name]) for name in ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID"))
        jax.distributed.initialize(
            address, count, index, cluster_detection_method="deactivate", coordinator_bind_address=address
        )
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        jax.distributed.initialize(cluster_detection_method="slurm")


def is_leader() -> bool:
    """Whether this process writes the run's files."""
    return jax.process_index() == 0


def from_all_hosts(value: Any) -> Any:
    """Every host's arrays, stacked along a new first axis."""
    if jax.process_count() == 1:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], value)
    return multihost_utils.process_allgather(jax.tree.map(np.asarray, value))


class Layout:
    """Data parallelism: each device holds all the weights and its share of a batch's rows."""

    def __init__(self, devices: Sequence[jax.Device]) -> None:
        mesh = Mesh(np.array(devices), ("data",))
        self.size = len(devices)
        self.everywhere = NamedSharding(mesh, PartitionSpec())
        self.by_row = NamedSharding(mesh, PartitionSpec("data"))

    def replicate(self, tree: Any) -> Any:
        """Takes arrays that every host has whole, whichever devices they are on."""

        def place(leaf: Any) -> jax.Array:
            if isinstance(leaf, jax.Array) and leaf.sharding.is_equivalent_to(self.everywhere, leaf.ndim):
                return leaf
            return jax.make_array_from_process_local_data(self.everywhere, np.asarray(leaf), np.shape(leaf))

        return jax.tree.map(place, tree)

    def shard(self, batch: Batch) -> Batch:
        """Takes this host's rows."""
        return {key: jax.make_array_from_process_local_data(self.by_row, rows) for key, rows in batch.items()}
