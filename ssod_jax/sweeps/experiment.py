"""Reading an experiment file, and checking every config that it can ask for."""

import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from ml_collections import ConfigDict

from ssod_jax.config.overrides import config_of, flatten, load_config, load_module, override, running
from ssod_jax.errors import UserError
from ssod_jax.registry import REGISTRIES
from ssod_jax.sweeps.folder import Overrides, Report, describe
from ssod_jax.sweeps.search import Search
from ssod_jax.training.checks import check_config

MOST_TRIALS = 10_000


@dataclass(frozen=True)
class Experiment:
    name: str
    purpose: str
    config: ConfigDict
    report: Report
    grid: list[Overrides]
    """Empty in a search."""
    search: Search | None

    @property
    def extremes(self) -> list[Overrides]:
        """Trials that stand for all those it can ask for."""
        return self.search.extremes() if self.search else self.grid

    def as_drawn(self, stored: Overrides) -> Overrides:
        """A stored trial with each choice as the search's space writes it, which is how the sampler knows it."""
        return stored | {key: value for key, value, kept in self._choices if stored.get(key) == kept}

    @cached_property
    def _choices(self) -> list[tuple[str, Any, Any]]:
        pairs = (pair for choice in self.extremes for pair in choice.items())
        return [(key, value, as_stored(self.config, {key: value})[key]) for key, value in pairs]


def load_experiment(
    path: Path, overrides: Mapping[str, Any], base: str | None = None, trials: int | None = None, **report: str
) -> Experiment:
    """`base` replaces the file's `get_config()`, `trials` its search's length, and `report` parts of its `REPORT`."""
    module = load_module(path)
    config = override(load_config(base) if base else config_of(module, path), overrides)
    if hasattr(module, "sweep") == hasattr(module, "space"):
        raise UserError(f"{path} must define either sweep(), for a grid, or space(), for a search.")
    if trials is not None and hasattr(module, "sweep"):
        raise UserError(f"--trials sets the length of a search, and {path} is a grid. --trial=N runs one trial.")
    grid, search = [], None
    with running(path), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Choices for a categorical")  # Tuples would not suit Optuna's own storage.
        settings = msgspec.structs.replace(getattr(module, "REPORT", Report()), **report)
        settings = msgspec.json.decode(msgspec.json.encode(settings), type=Report)
        if hasattr(module, "sweep"):
            grid = [dict(trial) for trial in itertools.islice(module.sweep(), MOST_TRIALS + 1)]
        else:
            search = Search(dict(module.space()), module.TRIALS if trials is None else trials, config.seed)
    if not 0 < (search.trials if search else len(grid)) <= MOST_TRIALS:
        raise UserError(f"{path} must give from 1 to {MOST_TRIALS:,} trials.")
    _check(config, search.extremes() if search else grid, settings.names.values(), fixed=overrides)
    grid = [as_stored(config, trial) for trial in grid]
    if len({msgspec.json.encode(trial, order="sorted") for trial in grid}) < len(grid):
        repeated = next(trial for trial in grid if grid.count(trial) > 1)
        raise UserError(f"{path} gives a trial twice: {describe(repeated)}.")
    return Experiment(path.stem, (module.__doc__ or "").strip().split("\n\n")[0], config, settings, grid, search)


def as_stored(config: ConfigDict, overrides: Overrides) -> Overrides:
    """In their keys' types and as JSON holds them, so that a trial is recognised when it comes again."""
    flat = flatten(override(config, overrides))
    return msgspec.json.decode(msgspec.json.encode({key: flat[key] for key in overrides}))


def unused_settings(keys: Iterable[str], configs: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Those of `keys` that set a part which none of the flat `configs` chooses, each with the choice that it lacks."""
    choosers, unused = {registry.group: registry.key for registry in REGISTRIES}, {}
    for key in keys:
        group, *rest = key.split(".")
        if group in choosers and len(rest) == 2:
            chosen = (config.get(choosers[group], ()) for config in configs)
            if not any(rest[0] in ([names] if isinstance(names, str) else names) for names in chosen):
                unused[key] = f"{choosers[group]}={rest[0]}"
    return unused


def _check(config: ConfigDict, trials: list[Overrides], named: Iterable[Overrides], fixed: Iterable[str]) -> None:
    if swept := [key for key in fixed if any(key in trial for trial in trials)]:
        raise UserError(f"The experiment varies {', '.join(swept)}, so the command line cannot set it.")
    problems: dict[str, Overrides] = {}
    configs = []
    for overrides in (*trials, *named):
        try:
            check_config(whole := override(config, overrides))
            configs.append(flatten(whole))
        except UserError as error:
            problems.setdefault(str(error), overrides)
    if problems:
        raise UserError("\n".join(f"With {describe(overrides)}: {problem}" for problem, overrides in problems.items()))
    for key, choice in unused_settings({key for trial in trials for key in trial}, configs).items():
        raise UserError(f"The experiment varies {key}, which would change nothing: no trial has {choice}.")
