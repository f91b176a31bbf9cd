"""The training state, which is only arrays, and the weights that it starts from."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import serialization
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array
from ml_collections import ConfigDict

from ssod_jax.backend.compiling import jit
from ssod_jax.detectors.base import Detector, Variables
from ssod_jax.detectors.variables import abstract_variables, check_arrays, initialise
from ssod_jax.runs.run import Run

log = logging.getLogger(__name__)

Flat = dict[str, Array]
"""Arrays by name, such as "params/backbone/stem/conv/kernel"."""


class State(NamedTuple):
    step: Any
    params: Flat
    frozen: Flat
    batch_stats: Flat
    """BatchNorm's running means and variances, and any other collection that is not learnt."""
    opt_state: Any
    ema_params: Flat
    """The moving average of `params`; empty if `optimizer.ema` is 0."""

    @property
    def weights(self) -> Variables:
        """What predicts."""
        return nested(self.frozen | self.batch_stats | self.params | self.ema_params)

    def to_tree(self) -> dict[str, Any]:
        """Nested dicts of arrays, less those that `weights` holds."""
        own = {"step": self.step, "optimizer": self.opt_state, "trained": self.params if self.ema_params else {}}
        return nested(flatten_dict(serialization.to_state_dict(own), sep="/"))

    def restored(self, weights: Variables, tree: dict[str, Any]) -> "State":
        """This state's structure, with the arrays that `weights` and `to_tree` gave."""
        stored, own = flat(weights), flat(tree)

        def pick(table: Flat) -> Flat:
            return {name: stored[name] for name in table}

        structure = flatten_dict(serialization.to_state_dict(self.opt_state), keep_empty_nodes=True)
        filled = {path: own.get("/".join(("optimizer", *path)), empty) for path, empty in structure.items()}
        opt_state = serialization.from_state_dict(self.opt_state, unflatten_dict(filled))
        params = {name: own.get(f"trained/{name}", stored[name]) for name in self.params}
        return State(own["step"], params, pick(self.frozen), pick(self.batch_stats), opt_state, pick(self.ema_params))


def flat(variables: Mapping[str, Any]) -> Flat:
    return flatten_dict(variables, sep="/")


def nested(table: Flat) -> Variables:
    return unflatten_dict(table, sep="/")


def path_of(name: str) -> tuple[str, ...]:
    return tuple(name.split("/")[1:])


def create_state(detector: Detector, variables: Variables, start_optimizer: Callable[[Flat], Any], ema: float) -> State:
    table = flat(variables)
    batch_stats = {name: array for name, array in table.items() if not name.startswith("params/")}
    params = {name: array for name, array in table.items() if name not in batch_stats}
    frozen = {name: params.pop(name) for name in list(params) if not detector.rate_scale(path_of(name))}
    return State(np.zeros((), np.int32), params, frozen, batch_stats, start_optimizer(params), params if ema else {})


def starting_variables(detector: Detector, config: ConfigDict) -> Variables:
    """Trained weights where there are any, and random ones for the rest."""
    expected = flat(abstract_variables(detector))
    if config.init_from:
        given = _from_run(detector, config.init_from, expected)
    else:
        given = flat(detector.pretrained())
        covered = {path_of(name)[0] for name in given}
        check_arrays(given, {n: a for n, a in expected.items() if path_of(n)[0] in covered}, "The pretrained file")
    fresh = jit(_the_rest, detector, frozenset(given))(jax.random.key(config.seed))
    return nested(jax.device_get(given | fresh))


def _the_rest(detector: Detector, given: frozenset[str], key: Array) -> Flat:
    return {name: array for name, array in flat(initialise(detector, key)).items() if name not in given}


def _from_run(detector: Detector, folder: str, expected: Flat) -> Flat:
    run = Run.open(folder)
    stored, reset = flat(run.variables()), []
    if run.classes != detector.spec.classes:
        reset = [name for name in expected if detector.is_class_output(path_of(name))]
    kept, wanted = ({name: array for name, array in table.items() if name not in reset} for table in (stored, expected))
    check_arrays(kept, wanted, f"The run {folder}")
    log.info("Starting from %s%s", folder, f", with new class outputs: {', '.join(reset)}." if reset else ".")
    return kept
