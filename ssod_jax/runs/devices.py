"""Setting JAX up, and laying arrays over the devices of one or several hosts."""

import ctypes
import functools
import os
import platform
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ssod_jax.data.cache import cache_folder
from ssod_jax.errors import UserError
from ssod_jax.nn.compute import quick_to_compile
from ssod_jax.types import Batch

JOB_VARIABLES = ("JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID")
GLIBC = platform.libc_ver()[0] == "glibc"
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8


@functools.cache
def start() -> None:
    """Call before JAX first computes."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    if GLIBC:
        _keep_freed_memory()


def _keep_freed_memory() -> None:
    """XLA allocates its CPU scratch space on every call. Left to itself, glibc hands that back to the kernel each
    time, and faulting the pages in again can take as long as the arithmetic."""
    for setting, value in ((M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1)):
        ctypes.CDLL(None).mallopt(setting, value)


def release_freed_memory() -> None:
    """Hands back what `_keep_freed_memory` has kept. Worth it between phases that allocate differently."""
    if GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def _compiler_options() -> dict[str, Any]:
    if jax.default_backend() == "cpu":
        # LLVM's higher levels take half as long again to compile these simple loops, and make them no quicker.
        return {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
    if jax.default_backend() == "gpu":
        # cuBLAS is ready made, where Triton would compile dozens of candidates for each of the many products.
        return {"xla_gpu_enable_triton_gemm": False} | ({"xla_gpu_autotune_level": 0} if quick_to_compile() else {})
    return {}


@functools.lru_cache(maxsize=16)
def jit(function: Callable[..., Any], *fixed: Hashable, **options: Hashable) -> Callable[..., Any]:
    """`jax.jit` of `function` with its first arguments fixed, and with the platform's compiler options. Equal requests
    get the same object, so a sweep's trials trace and compile their network only once."""
    settings: dict[str, Any] = {"compiler_options": _compiler_options(), **options}
    return jax.jit(functools.partial(function, *fixed), **settings)


def join_hosts() -> None:
    """Connects to the other processes of a job, if the environment names any."""
    if jax.distributed.is_initialized():
        return
    if "JAX_NUM_PROCESSES" in os.environ:
        address, count, index = (os.environ.get(name, "") for name in JOB_VARIABLES)
        if not (":" in address and count.isdecimal() and index.isdecimal() and int(index) < int(count)):
            raise UserError("A job needs {}=HOST:PORT, {}=N and a {} from 0 to N-1.".format(*JOB_VARIABLES))
        # Left to itself, JAX listens on every interface, and asks cloud metadata servers about the job.
        listen = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address)
        jax.distributed.initialize(
            address, int(count), int(index), cluster_detection_method="deactivate", coordinator_bind_address=listen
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
