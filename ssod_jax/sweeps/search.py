"""An Optuna search. It has no database: the study is rebuilt from the sweep's folder for each suggestion."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ssod_jax.sweeps.folder import Overrides

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

RANDOM_TRIALS = 8
"""Finished trials needed before the sampler lets scores guide it."""


@dataclass(frozen=True)
class Search:
    space: Mapping[str, BaseDistribution]
    trials: int
    seed: int

    def __post_init__(self) -> None:
        from optuna.distributions import BaseDistribution

        if not self.space or not all(isinstance(values, BaseDistribution) for values in self.space.values()):
            raise TypeError("space() must map config keys to optuna.distributions")

    def extremes(self) -> list[Overrides]:
        """Each choice and each end of a range, one key at a time."""
        return [{key: value} for key, values in self.space.items() for value in _ends(values)]

    def suggest(self, history: Sequence[tuple[Overrides, float | None]]) -> Overrides:
        """`history` has every trial so far, with a score to maximise unless it is still to finish."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        seed = int(np.random.SeedSequence([self.seed, len(history)]).generate_state(1)[0])
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        study, space = optuna.create_study(direction="maximize", sampler=sampler), dict(self.space)
        for overrides, score in history:
            try:
                study.add_trial(optuna.create_trial(params=overrides, distributions=space, value=score))
            except ValueError:  # It has no score yet, or the space has been edited to leave it out.
                continue
        return study.ask(space).params


def _ends(values: Any) -> Sequence[Any]:
    return values.choices if hasattr(values, "choices") else (values.low, values.high)
