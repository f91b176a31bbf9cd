"""The compiled parts of a run, and its state: created, stepped, saved and restored."""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from ml_collections import ConfigDict

from ssod_jax.backend.compiling import jit
from ssod_jax.backend.devices import Layout
from ssod_jax.data.pipeline import Batches
from ssod_jax.detectors.base import Detector
from ssod_jax.detectors.variables import abstract_variables
from ssod_jax.errors import UserError
from ssod_jax.io.overlap import usable_cores
from ssod_jax.runs.checkpoints import CheckpointManager
from ssod_jax.training.state import State, create_state, starting_variables
from ssod_jax.training.step import Metrics, Update
from ssod_jax.types import Batch, Example

MOST_WORKERS = 12


class Trainer:
    state: State

    def __init__(self, config: ConfigDict, detector: Detector, examples: Sequence[Example]) -> None:
        self.config, self.detector, self.layout = config, detector, Layout(jax.devices())
        train = config.train
        if train.batch_size % (train.accumulate * self.layout.size):
            raise UserError(
                f"train.batch_size ({train.batch_size}) must be a multiple of the devices ({self.layout.size}) "
                f"times train.accumulate ({train.accumulate})."
            )
        sampler = self.detector.sampler(examples, augment=True)
        getattr(sampler, "prepare", lambda: None)()
        self.batches = Batches(sampler, train.batch_size, config.seed, jax.process_index(), jax.process_count())
        self.update = Update.of(detector, config)
        self.compiled = jit(Update.__call__, self.update, donate_argnums=0, out_shardings=self.layout.everywhere)

    @property
    def workers(self) -> int:
        """By default, processes feed an accelerator, and a thread feeds a CPU, whose cores are busy anyway."""
        if self.config.data.workers >= 0:
            return self.config.data.workers
        return 0 if jax.default_backend() == "cpu" else min(usable_cores() - 1, MOST_WORKERS)

    def begin(self) -> None:
        variables = starting_variables(self.detector, self.config)
        state = create_state(self.detector, variables, jit(Update.init, self.update), self.update.ema)
        # Copied, since the step consumes its buffers, and the average starts as the very arrays it follows.
        self.state = self.layout.replicate(jax.tree.map(np.array, state))

    def restore(self, manager: CheckpointManager, step: int) -> None:
        init = partial(jax.eval_shape, self.update.init)
        like = create_state(self.detector, abstract_variables(self.detector), init, self.update.ema)
        weights = manager.restore(step, "weights", like.weights, self.layout.everywhere)
        self.state = like.restored(weights, manager.restore(step, "state", like.to_tree(), self.layout.everywhere))

    def step(self, batch: Batch, learning_rate: float) -> Metrics:
        """Returns before the step has run."""
        rows, seed = self.layout.shard(batch, self.batches.ragged), np.uint32(self.config.seed)
        self.state, metrics = self.compiled(self.state, rows, np.float32(learning_rate), seed)
        return metrics

    def image_ids(self, step: int) -> list[str]:
        return [self.batches.sampler.image_id(index) for index in self.batches.indices(step)]
