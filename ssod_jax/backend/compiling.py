"""Setting this process up for XLA: the compilation cache, the compiler's options, and the allocator."""

import ctypes
import functools
import os
import platform
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax
from jax._src import compilation_cache

from ssod_jax.io.files import cache_folder
from ssod_jax.io.overlap import cpu_quota, usable_cores
from ssod_jax.nn.kernels.compute import quick_to_compile
from ssod_jax.process import owns_process

GLIBC = platform.libc_ver()[0] == "glibc"
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8


def start() -> None:
    """Call before JAX first computes. It does nothing unless `configure_process` has been called."""
    if owns_process():
        _set_up()


@functools.cache
def _set_up() -> None:
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    _replace_damaged_entries()
    if cpu_quota() == usable_cores():  # XLA's threads follow the affinity mask alone.
        os.environ.setdefault("PJRT_NPROC", str(usable_cores()))
    if GLIBC:
        _keep_freed_memory()


def _replace_damaged_entries() -> None:
    """JAX writes a cache entry in place, so a kill or a full disk leaves half of it, and it never writes over one.
    It has no public hook for an entry that fails to load."""
    read = compilation_cache.get_executable_and_time

    def read_or_remove(key: str, *args: Any, **options: Any) -> Any:
        try:
            return read(key, *args, **options)
        except Exception:
            Path(jax.config.values["jax_compilation_cache_dir"], f"{key}-cache").unlink()
            return None, None

    compilation_cache.get_executable_and_time = read_or_remove  # type: ignore[assignment]


def _keep_freed_memory() -> None:
    """XLA allocates its CPU scratch space on every call. Left to itself, glibc hands that back to the kernel each
    time, and faulting the pages in again can take as long as the arithmetic."""
    for setting, value in ((M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1)):
        ctypes.CDLL(None).mallopt(setting, value)


def release_freed_memory() -> None:
    """Hands back what `_keep_freed_memory` has kept. Worth it between phases that allocate differently."""
    if GLIBC and owns_process():
        ctypes.CDLL(None).malloc_trim(0)


def rows_per_device() -> int:
    """How many images a predictor gives each device at once."""
    return 4 if jax.default_backend() == "cpu" else 32


def _compiler_options() -> dict[str, Any]:
    if jax.default_backend() == "cpu":
        # LLVM's higher levels take half as long again to compile these simple loops, and make them no quicker.
        options = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
        return {name: value for name, value in options.items() if name not in os.environ.get("XLA_FLAGS", "")}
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
