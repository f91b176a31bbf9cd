"""One update, compiled as a whole: forward pass, matching, loss, gradients, optimizer and weight average."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, UInt32
from ml_collections import ConfigDict

from ssod_jax.detectors.base import Detector
from ssod_jax.nn.blocks import NORM_MOMENTUM, OWN_NORMS
from ssod_jax.registry import OPTIMIZERS, Part
from ssod_jax.training.optimizer import complete
from ssod_jax.training.state import Flat, State, flat, nested, path_of
from ssod_jax.types import Batch

Metrics = dict[str, Float[Array, ""]]


def _averaged(average: Flat, latest: Flat, decay: float, step: Array) -> Flat:
    """A moving average that spans at most the last tenth or so of the steps, so that it also suits a short run."""
    share = 1 - jnp.minimum(decay, (1 + step) / (10 + step))
    return optax.incremental_update(latest, {name: average[name] for name in latest}, share)


@dataclass(frozen=True)
class Update:
    detector: Detector
    chosen: Part
    clip_norm: float
    weight_decay: float
    orthogonal: bool
    ema: float
    accumulate: int

    @classmethod
    def of(cls, detector: Detector, config: ConfigDict) -> Self:
        settings = (config.optimizer[key] for key in ("clip_norm", "weight_decay", "orthogonal", "ema"))
        return cls(detector, OPTIMIZERS.chosen(config), *settings, config.train.accumulate)  # type: ignore[call-arg]

    def optimizer(self, params: Flat, learning_rate: Float[Array, ""] | float) -> optax.GradientTransformation:
        scales = {name: self.detector.rate_scale(path_of(name)) for name in params}
        return complete(self.chosen, learning_rate, scales, self.clip_norm, self.weight_decay, self.orthogonal)

    def init(self, params: Flat) -> optax.OptState:
        return self.optimizer(params, 1.0).init(params)

    def __call__(
        self, state: State, batch: Batch, learning_rate: Float[Array, ""], seed: UInt32[Array, ""]
    ) -> tuple[State, Metrics]:
        key = jax.random.fold_in(jax.random.key(seed), state.step)
        gradients, batch_stats, metrics = self._mean_gradients(state, batch, key)
        optimizer = self.optimizer(state.params, learning_rate)
        updates, opt_state = optimizer.update(gradients, state.opt_state, state.params)
        params = optax.apply_updates(state.params, updates)
        ema_params = _averaged(state.ema_params, params, self.ema, state.step) if self.ema else {}
        state = State(state.step + 1, params, state.frozen, state.batch_stats | batch_stats, opt_state, ema_params)
        return state, metrics | {"gradient_norm": optax.tree.norm(gradients)}

    def _gradients(self, state: State, batch: Batch, key: Array) -> tuple[Flat, Flat, Metrics]:
        """Also the statistics that changed."""
        module, fixed = self.detector.module, state.frozen | state.batch_stats
        batch = self.detector.mine(lambda x: module.apply(nested(state.params | fixed), x, train=False), batch)
        # Flax falls back on the "params" stream for any other that a layer asks for.
        rngs = dict(zip(("params", "dropout"), jax.random.split(key), strict=True))
        mutable = [OWN_NORMS, *nested(state.batch_stats)]

        def loss(params: Flat) -> tuple[Float[Array, ""], tuple[Flat, Metrics]]:
            outputs, after = module.apply(
                nested(params | fixed),
                batch["image"],
                train=True,
                **self.detector.extra_inputs(batch),
                rngs=rngs,
                mutable=mutable,
            )
            terms = self.detector.loss(outputs, batch)
            marked = {path_of(name)[:-1] for name in flat(after) if name.startswith(OWN_NORMS)}
            total = jnp.asarray(sum(terms.values()))
            changed = {name: new for name, new in flat(after).items() if new is not fixed.get(name, new)}
            own = (name for name in changed if path_of(name)[:-1] in marked)
            last_batch = {name: fixed[name] + (changed[name] - fixed[name]) / (1 - NORM_MOMENTUM) for name in own}
            # Over the same steps as the weights. A few batches would misjudge channels that only rare objects excite.
            changed |= _averaged(fixed, last_batch, max(self.ema, NORM_MOMENTUM), state.step)
            return total, (changed, terms | {"loss": total})

        gradients, (batch_stats, metrics) = jax.grad(loss, has_aux=True)(state.params)
        return gradients, batch_stats, metrics

    def _mean_gradients(self, state: State, batch: Batch, key: Array) -> tuple[Flat, Flat, Metrics]:
        if self.accumulate == 1:
            return self._gradients(state, batch, key)

        def add_part(total: Flat, part: tuple[Batch, Array]) -> tuple[Flat, tuple[Flat, Metrics]]:
            gradients, batch_stats, metrics = self._gradients(state, *part)
            return optax.tree.add_scale(total, 1 / self.accumulate, gradients), (batch_stats, metrics)

        # A part takes every nth row, so that each device already holds its share of it.
        parts = jax.tree.map(lambda rows: rows.reshape(-1, self.accumulate, *rows.shape[1:]).swapaxes(0, 1), batch)
        nothing: Flat = optax.tree.zeros_like(state.params)
        by_part: tuple[Flat, Metrics]
        gradients, by_part = jax.lax.scan(add_part, nothing, (parts, jax.random.split(key, self.accumulate)))
        batch_stats, metrics = jax.tree.map(lambda each: each.mean(axis=0), by_part)
        return gradients, batch_stats, metrics
