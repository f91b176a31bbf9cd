"""The training state, which is only arrays, and the weights that it starts from."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import serialization
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Int
from ml_collections import ConfigDict

from ssod_jax.backend.compiling import jit
from ssod_jax.detectors.base import Detector, Variables
from ssod_jax.detectors.variables import abstract_variables, check_arrays, initialise
from ssod_jax.runs.run import Run

log = logging.getLogger(__name__)

Table = dict[str, Array]
"""Arrays by name, such as "params/backbone/stem/conv/kernel"."""


class State(NamedTuple):
    step: Int[Array, ""] | np.int32
    trained: Table
    frozen: Table
    statistics: Table
    """BatchNorm's running means and variances."""
    optimizer: Any
    average: Table
    """The moving average of `trained`; empty if `optimizer.ema` is 0."""

    @property
    def weights(self) -> Variables:
        """What predicts."""
        return as_variables(self.frozen | self.statistics | self.trained | self.average)

    def to_tree(self) -> dict[str, Any]:
        """Nested dicts of arrays, less those that `weights` holds."""
        own = {"step": self.step, "optimizer": self.optimizer, "trained": self.trained if self.average else {}}
        return as_variables(flatten_dict(serialization.to_state_dict(own), sep="/"))

    def restored(self, weights: Variables, tree: dict[str, Any]) -> "State":
        """This state's structure, with the arrays that `weights` and `to_tree` gave."""
        stored, own = as_table(weights), as_table(tree)

        def pick(table: Table) -> Table:
            return {name: stored[name] for name in table}

        structure = flatten_dict(serialization.to_state_dict(self.optimizer), keep_empty_nodes=True)
        filled = {path: own.get("/".join(("optimizer", *path)), empty) for path, empty in structure.items()}
        optimizer = serialization.from_state_dict(self.optimizer, unflatten_dict(filled))
        trained = {name: own.get(f"trained/{name}", stored[name]) for name in self.trained}
        return State(own["step"], trained, pick(self.frozen), pick(self.statistics), optimizer, pick(self.average))


def as_table(variables: Variables) -> Table:
    return flatten_dict(variables, sep="/")


def as_variables(table: Table) -> Variables:
    return unflatten_dict(table, sep="/")


def path_of(name: str) -> tuple[str, ...]:
    return tuple(name.split("/")[1:])


def create_state(
    detector: Detector, variables: Variables, start_optimizer: Callable[[Table], Any], ema: float
) -> State:
    table = as_table(variables)
    parameters = {name: array for name, array in table.items() if name.startswith("params/")}
    trained = {name: array for name, array in parameters.items() if detector.rate_scale(path_of(name))}
    frozen = {name: array for name, array in parameters.items() if name not in trained}
    statistics = {name: array for name, array in table.items() if name not in parameters}
    return State(np.int32(0), trained, frozen, statistics, start_optimizer(trained), trained if ema else {})


def starting_variables(detector: Detector, config: ConfigDict) -> Variables:
    """Trained weights where there are any, and random ones for the rest."""
    expected = as_table(abstract_variables(detector))
    if config.init_from:
        given = _from_run(detector, config.init_from, expected)
    else:
        given = as_table(detector.pretrained())
        covered = {path_of(name)[0] for name in given}
        check_arrays(given, {n: a for n, a in expected.items() if path_of(n)[0] in covered}, "The pretrained file")
    fresh = jit(_the_rest, detector, frozenset(given))(jax.random.key(config.seed))
    return as_variables(jax.device_get(given | fresh))


def _the_rest(detector: Detector, given: frozenset[str], key: Array) -> Table:
    return {name: array for name, array in as_table(initialise(detector, key)).items() if name not in given}


def _from_run(detector: Detector, folder: str, expected: Table) -> Table:
    run = Run.open(folder)
    stored, reset = as_table(run.variables()), []
    if run.classes != detector.spec.classes:
        reset = [name for name in expected if detector.is_class_output(path_of(name))]
    kept, wanted = ({name: array for name, array in table.items() if name not in reset} for table in (stored, expected))
    check_arrays(kept, wanted, f"The run {folder}")
    log.info("Starting from %s%s", folder, f", with new class outputs: {', '.join(reset)}." if reset else ".")
    return kept
