"""One update, compiled as a whole: forward pass, matching, loss, gradients, optimizer and weight average."""

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from ssod_jax.detectors.base import Detector
from ssod_jax.training.orthogonal import orthogonalise_kernels
from ssod_jax.training.state import State, Table, as_table, as_variables, path_of
from ssod_jax.types import Batch

Metrics = dict[str, Float[Array, ""]]

LEAST_NORM_DECAY = 0.9


def _averaged(average: Table, latest: Table, decay: float, step: Int[Array, ""] | np.int32) -> Table:
    """A moving average that spans at most the last tenth or so of the steps, so that it also suits a short run."""
    share = 1 - jnp.minimum(decay, (1 + step) / (10 + step))
    return average | {name: average[name] + share * (array - average[name]) for name, array in latest.items()}


@dataclass(frozen=True)
class Update:
    detector: Detector
    weight_decay: float
    clip_norm: float
    ema: float
    accumulate: int
    orthogonal: bool = False
    """Applies to the kernels that learn at the full rate, so a pretrained backbone keeps plain Adam."""

    @cached_property
    def optimizer(self) -> optax.GradientTransformation:
        """AdamW without its rate. That is an argument of the step, so that one compiled step serves every schedule."""
        return optax.chain(
            optax.scale_by_adam(),
            orthogonalise_kernels(lambda name: self.orthogonal and self.detector.rate_scale(path_of(name)) == 1),
            optax.add_decayed_weights(self.weight_decay, lambda table: jax.tree.map(lambda a: a.ndim > 1, table)),
        )

    def __call__(self, state: State, batch: Batch, rate: Float[Array, ""]) -> tuple[State, Metrics]:
        gradients, statistics, metrics = self._mean_gradients(state, batch)
        norm = optax.tree.norm(gradients)
        if self.clip_norm:
            gradients = optax.tree.scale(jnp.minimum(1, self.clip_norm / norm), gradients)
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, state.trained)
        trained = {
            name: array - rate * self.detector.rate_scale(path_of(name)) * updates[name]
            for name, array in state.trained.items()
        }
        average = _averaged(state.average, trained, self.ema, state.step) if self.ema else {}
        # Over the same steps as the weights. A few batches would misjudge the channels that only rare objects excite.
        statistics = _averaged(state.statistics, statistics, max(self.ema, LEAST_NORM_DECAY), state.step)
        state = State(state.step + 1, trained, state.frozen, statistics, optimizer, average)
        return state, metrics | {"gradient_norm": norm}

    def _gradients(self, state: State, batch: Batch) -> tuple[Table, Table, Metrics]:
        current = as_variables(state.trained | state.frozen | state.statistics)
        batch = self.detector.mine(lambda images: self.detector.module.apply(current, images, train=False), batch)

        def loss(trained: Table) -> tuple[Float[Array, ""], tuple[Table, Metrics]]:
            variables = as_variables(trained | state.frozen | state.statistics)
            outputs, after = self.detector.module.apply(variables, batch["image"], train=True, mutable="batch_stats")
            terms = self.detector.loss(outputs, batch)
            total = jnp.asarray(sum(terms.values()))
            changed = {name: new for name, new in as_table(dict(after)).items() if new is not state.statistics[name]}
            return total, (changed, terms | {"loss": total})

        gradients, (statistics, metrics) = jax.grad(loss, has_aux=True)(state.trained)
        return gradients, statistics, metrics

    def _mean_gradients(self, state: State, batch: Batch) -> tuple[Table, Table, Metrics]:
        if self.accumulate == 1:
            return self._gradients(state, batch)

        def add_part(total: Table, part: Batch) -> tuple[Table, tuple[Table, Metrics]]:
            gradients, statistics, metrics = self._gradients(state, part)
            return optax.tree.add_scale(total, 1 / self.accumulate, gradients), (statistics, metrics)

        # A part takes every nth row, so that each device already holds its share of it.
        parts = jax.tree.map(lambda rows: rows.reshape(-1, self.accumulate, *rows.shape[1:]).swapaxes(0, 1), batch)
        nothing: Table = optax.tree.zeros_like(state.trained)
        by_part: tuple[Table, Metrics]
        gradients, by_part = jax.lax.scan(add_part, nothing, parts)
        statistics, metrics = jax.tree.map(lambda each: each.mean(axis=0), by_part)
        return gradients, statistics, metrics
