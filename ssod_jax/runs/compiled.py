"""A run's predictor, kept on disk as StableHLO and plain arrays. Opening it again needs no Flax, Orbax or tracing."""

import hashlib
import importlib.util
import os
import pickle
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import UInt8

from ssod_jax.backend import compiling
from ssod_jax.inference.predictor import Predictor
from ssod_jax.io.files import cache_folder, write_atomically
from ssod_jax.io.overlap import cpu_flags, usable_cores
from ssod_jax.process import owns_process

if TYPE_CHECKING:
    from ssod_jax.detectors.base import Detector
    from ssod_jax.runs.run import Run

KEPT_MODELS = 4
SETTINGS_IN_THE_ENVIRONMENT = ("XLA_", "JAX_")


def _identity(model: Path, checkpoint: str | int, config: Mapping[str, Any]) -> str:
    """It changes with the model's files, the settings, the code that builds the network, and the processor."""
    libraries = [Path(importlib.util.find_spec(name).origin) for name in ("flax", "jax", "jaxlib")]  # type: ignore[arg-type, union-attr]
    code = [*libraries, *Path(__file__).parents[1].rglob("*.py")]
    own = [model] if model.is_file() else [*model.glob("run.json"), *model.glob("checkpoints/**/*")]
    files = []
    for path in sorted([*code, *own]):
        with suppress(FileNotFoundError):  # Training may be replacing a checkpoint.
            files.append((path, (status := path.stat()).st_size, status.st_mtime_ns, status.st_ctime_ns))
    environment = sorted(item for item in os.environ.items() if item[0].startswith(SETTINGS_IN_THE_ENVIRONMENT))
    everything = files, str(checkpoint), sorted(config.items()), environment, cpu_flags(), usable_cores()
    return hashlib.sha256(repr(everything).encode()).hexdigest()


@lru_cache(maxsize=16)
def _traced(detector: Detector, shape: tuple[int, ...], maps: bool) -> bytes:
    from ssod_jax.detectors.forward import candidates
    from ssod_jax.detectors.variables import abstract_variables

    export = jax.export.export(jax.jit(partial(candidates, detector, maps=maps)))
    return bytes(export(abstract_variables(detector), jax.ShapeDtypeStruct(shape, np.uint8)).serialize())


@lru_cache(maxsize=16)
def _callable(program: bytes) -> Callable[..., Any]:
    """Its machine code comes from JAX's own cache."""
    return compiling.jit(jax.export.deserialize(bytearray(program)).call)


class CompiledRun:
    """A folder of the cache, with the weights and a program for each shape of input. The run fills in what it lacks."""

    def __init__(self, model: Path, checkpoint: str | int, config: Mapping[str, Any]) -> None:
        self.model, self.checkpoint, self.config = model, checkpoint, config
        self.folder = cache_folder() / "predictors" / _identity(model.resolve(), checkpoint, config)
        self.programs: dict[str, Callable[..., Any]] = {}

    @cached_property
    def run(self) -> Run:
        from ssod_jax.runs.run import Run

        return Run.open(self.model).adjusted(self.config)

    def predictor(self) -> Predictor:
        compiling.start()
        if not (owns_process() and jax.default_backend() == "cpu" and jax.device_count() == 1):
            return self.run.predictor(self.checkpoint)
        variables, spec = self._kept("weights", lambda: jax.device_get(self.run.restore(self.checkpoint)))
        self.variables = jax.device_put(variables)
        return Predictor(self._forward, spec, batch_size=compiling.rows_per_device())

    def _forward(self, images: UInt8[np.ndarray, "b h w c"], maps: bool = False) -> dict[str, Any]:
        name = "x".join(map(str, images.shape)) + "-maps" * maps
        if name not in self.programs:
            self.programs[name] = _callable(self._kept(name, lambda: _traced(self.run.detector, images.shape, maps)))
        return self.programs[name](self.variables, images)

    def _kept(self, name: str, make: Callable[[], Any]) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            found = pickle.loads((self.folder / name).read_bytes())
            os.utime(self.folder)
            return found
        made = make()
        from ssod_jax.registry import all_built_in

        if all_built_in(self.run.config):  # A user's own part may change without any of the files above changing.
            with suppress(OSError):
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                write_atomically(self.folder / name, pickle.dumps(made))
                for stale in sorted(self.folder.parent.iterdir(), key=os.path.getmtime)[:-KEPT_MODELS]:
                    shutil.rmtree(stale)
        return made
