"""A frozen backbone's features, computed once and kept on disk for every epoch, run and trial that needs them."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jaxtyping import Array, UInt8
from safetensors import SafetensorError

from ssod_jax.backend.compiling import jit
from ssod_jax.detectors.base import Variables
from ssod_jax.detectors.ssod.network import Network
from ssod_jax.io.files import cache_folder, write_atomically
from ssod_jax.io.overlap import cpu_has
from ssod_jax.types import Image

ROUNDING_FLAGS = ("avx2", "avx512f", "avx512_bf16", "amx_bf16")
"""Processors that differ in these may round differently."""


def _quantised(network: Network, variables: Variables, image: UInt8[Array, "h w 3"]) -> dict[str, Array]:
    """In 8 bits. Each channel gets its own step, since a few are far stronger than the rest."""
    features = network.apply(variables, image[None], method="features")[0]
    step = jnp.maximum(jnp.abs(features).max(axis=(0, 1)), 1e-6) / 127
    return {"features": jnp.round(features / step).astype(jnp.int8), "feature_steps": step}


@dataclass(frozen=True)
class FeatureStore:
    """One file an image, named by a hash of its pixels and of all else that its features depend on.

    An image is always computed alone, and rounded alike, so it makes no difference whether it was found or made.
    """

    network: Network
    pretrained: Callable[[], Variables]
    gigabytes: float

    @property
    def folder(self) -> Path:
        return cache_folder() / "features"

    @cached_property
    def _variables(self) -> Variables:
        return jax.device_put(self.pretrained(), jax.local_devices()[0])

    @cached_property
    def _program(self) -> jax.stages.Lowered:
        return jit(_quantised, self.network).lower(self._variables, np.zeros((64, 96, 3), np.uint8))  # type: ignore[attr-defined]

    @cached_property
    def channels(self) -> int:
        return self._program.out_info["features"].shape[-1]

    @cached_property
    def _identity(self) -> bytes:
        """The program's text holds the layers, their precision and the pixels' scaling."""
        machine = jax.__version__, jax.local_devices()[0].device_kind, [*map(cpu_has, ROUNDING_FLAGS)]
        identity = hashlib.sha256(f"{machine}{self._program.as_text()}".encode())
        for array in jax.tree.leaves(self._variables):
            identity.update(np.asarray(array).data)
        return identity.digest()

    def __getstate__(self) -> dict[str, object]:
        """A loader worker reads the weights for itself, and only if it must."""
        return {name: value for name, value in vars(self).items() if name not in ("_variables", "_program")}

    def path(self, image: Image) -> Path:
        name = hashlib.sha256(self._identity + repr(image.shape).encode() + image.tobytes()).hexdigest()
        return self.folder / f"{name}.safetensors"

    def features(self, image: Image) -> dict[str, np.ndarray]:
        path = self.path(image)
        with suppress(FileNotFoundError, SafetensorError):
            found = safetensors.numpy.load(path.read_bytes())
            os.utime(path)
            return found
        made = jax.device_get(jit(_quantised, self.network)(self._variables, image))
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(path, safetensors.numpy.save(made))
        return made

    def make_room(self, needed: Iterable[Path], their_bytes: int) -> None:
        """Removes other files, the longest unused first, until these fit within the limit."""
        others, room = [], 1e9 * self.gigabytes - their_bytes
        for path in set(self.folder.glob("*")) - set(needed):
            with suppress(FileNotFoundError):  # Another run may be making room too.
                others.append((path.stat().st_mtime, path.stat().st_size, path))
        for _, size, path in sorted(others, reverse=True):
            if (room := room - size) < 0:
                path.unlink(missing_ok=True)
