"""A sweep's trials grouped by config, so that they differ only in seed, and the comparisons between groups."""

import itertools
import json
import math
import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from ssod_jax.evaluation.names import LOSS, direction
from ssod_jax.sweeps.folder import Outcome, Overrides, SweepManifest, describe

CONFIDENCE = 0.95

type Measure = Callable[[Outcome], float | None]


@dataclass(frozen=True)
class Mean:
    value: float
    deviation: float | None
    """The sample standard deviation, which takes two values."""

    @classmethod
    def of(cls, values: Iterable[float]) -> Self | None:
        known = list(values)
        return cls(statistics.fmean(known), statistics.stdev(known) if known[1:] else None) if known else None


@dataclass(eq=False)
class Group:
    name: str
    numbers: list[int] = field(default_factory=list)
    done: dict[int, Outcome] = field(default_factory=dict)
    """By seed."""

    def values(self, measure: Measure) -> dict[int, float]:
        return {seed: value for seed, outcome in self.done.items() if (value := measure(outcome)) is not None}

    def mean(self, measure: Measure) -> Mean | None:
        return Mean.of(self.values(measure).values())


@dataclass(frozen=True)
class Difference:
    mean: float
    pairs: int
    interval: tuple[float, float] | None


def paired_difference(group: Group, baseline: Group, measure: Measure) -> Difference | None:
    """Over the seeds that both have, with Student's t interval."""
    from scipy.special import stdtrit

    ours, theirs = group.values(measure), baseline.values(measure)
    gaps = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
    mean = Mean.of(gaps)
    if mean is None or mean.deviation is None:
        return Difference(mean.value, 1, None) if mean else None
    half = float(stdtrit(len(gaps) - 1, (1 + CONFIDENCE) / 2)) * mean.deviation / math.sqrt(len(gaps))
    return Difference(mean.value, len(gaps), (mean.value - half, mean.value + half))


def _scaled(value: float | None, scale: int = 100) -> float | None:
    return None if value is None else scale * value


class Comparison:
    """Scores are percentages here, and the loss is as it is."""

    def __init__(self, manifest: SweepManifest, outcomes: Mapping[int, Outcome]) -> None:
        self.report, self.split = manifest.report, manifest.report.split
        self.metric = self.report.metric or next((one.metric for one in outcomes.values() if one.metric), "")
        self.digits = {"accuracy": 2, LOSS: 3}.get(self.metric, 1)  # Accuracies crowd together near 100.
        self.scale, self.direction = 1 if self.metric == LOSS else 100, direction(self.metric)
        self.headline_split = "" if self.metric == LOSS else self.split
        """Where the metric is reported, if not on validation. The loss is measured nowhere else."""

        def identity(overrides: Overrides) -> str:
            changes = {key: value for key, value in overrides.items() if value != manifest.config.get(key)}
            changes.pop("seed", None)
            return json.dumps(changes, sort_keys=True)

        groups = {identity(overrides): Group(name) for name, overrides in self.report.names.items()}
        self.named = list(groups.values())
        for number, trial in enumerate(manifest.trials):
            settings = dict(trial.overrides)
            seed = settings.pop("seed", manifest.config["seed"])
            group = groups.setdefault(identity(settings), Group(describe(settings)))
            group.numbers.append(number)
            if number in outcomes and outcomes[number].status == "done":
                group.done[seed] = outcomes[number]
        self.groups = [group for group in groups.values() if group.numbers]

    def validation(self, outcome: Outcome) -> float | None:
        return _scaled(outcome.validation.get(self.metric), self.scale)

    def reported(self, metric: str) -> Measure:
        """A trial that has not been scored on the present reporting split counts as unmeasured."""
        return lambda outcome: _scaled(outcome.scores.get(metric)) if outcome.split == self.split else None

    def by_class(self, outcome: Outcome) -> dict[str, float]:
        scores = outcome.class_scores.get(self.metric, {}) if outcome.split == self.split else {}
        return {name: 100 * score for name, score in scores.items()}

    @property
    def headline(self) -> Measure:
        return self.reported(self.metric) if self.headline_split else self.validation

    def ranked(self) -> list[Group]:
        """The groups that have validation scores, best first. The reporting split has no say."""
        means = {group: mean.value for group in self.groups if (mean := group.mean(self.validation))}
        return sorted(means, key=lambda group: -self.direction * means[group])

    def pairs(self) -> list[tuple[Group, Group]]:
        """Each group with the baseline, and then each named group with the one before it."""
        steps = [(later, earlier) for earlier, later in itertools.pairwise(self.named)]
        return list(dict.fromkeys([(group, self.groups[0]) for group in self.groups[1:]] + steps))
