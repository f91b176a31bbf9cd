"""How the layers compute on this platform. The weights are float32, and the same, whatever is chosen."""

import os
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from ssod_jax.io.overlap import cpu_has

PRECISIONS = ("auto", "float32", "bfloat16")


@dataclass(frozen=True)
class Compute:
    dtype: Any = jnp.float32
    """The type that convolutions multiply in."""
    matmul: bool = False
    """Whether to run convolutions as a CPU does best: as matrix products and sums of shifted maps."""
    accelerator: bool = False
    """Whether to run them as a GPU does best: natively, but for the few that are slow to compile."""

    @property
    def activations(self) -> Any:
        """A CPU has bfloat16 instructions for products alone, so there everything else stays float32."""
        return jnp.float32 if self.matmul else self.dtype


PORTABLE = Compute()
"""Only operations that other runtimes know by name: for export."""


def product_precision(dtype: Any) -> str | None:
    """Left to itself, a GPU would round float32 operands to 10 bits."""
    return "highest" if dtype == jnp.float32 else None


def quick_to_compile() -> bool:
    """Whether a GPU is to take the CPU's path, which runs slower but needs no minutes of tuning first."""
    return os.environ.get("SSOD_JAX_QUICK_COMPILE") == "1"


def for_platform(precision: str = "auto", *, training: bool) -> Compute:
    """`auto` is bfloat16 on accelerators, and for training on a CPU that has the instructions."""
    if jax.default_backend() != "cpu":
        dtype = jnp.float32 if precision == "float32" else jnp.bfloat16
        return Compute(dtype, matmul=quick_to_compile(), accelerator=not quick_to_compile())
    half = precision == "bfloat16" or (precision == "auto" and cpu_has("avx512_bf16"))
    return Compute(jnp.bfloat16 if half and training else jnp.float32, matmul=True)
