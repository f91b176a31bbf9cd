"""The tables of a sweep. Each is None where the sweep gives it nothing to show."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ssod_jax.evaluation.names import metric_name
from ssod_jax.io.files import write_atomically
from ssod_jax.sweeps.comparison import CONFIDENCE, Comparison, Group, Measure, paired_difference
from ssod_jax.sweeps.folder import Outcome, SweepManifest
from ssod_jax.sweeps.tables import Cell, Mean, Table

SPREAD = "Mean ± standard deviation over seeds."


def trials_table(manifest: SweepManifest, outcomes: Mapping[int, Outcome]) -> Table:
    """`results.csv`: one row for each trial that has ended, with scores as fractions."""
    keys = list(dict.fromkeys(key for trial in manifest.trials for key in trial.overrides))
    scores = {
        number: {f"validation/{name}": value for name, value in outcome.validation.items()}
        | {f"{outcome.split}/{name}": value for name, value in outcome.scores.items()}
        for number, outcome in outcomes.items()
    }
    metrics = list(dict.fromkeys(name for row in scores.values() for name in row))
    rows = []
    for number, outcome in outcomes.items():
        settings = manifest.config | manifest.trials[number].overrides
        cells = [*(_setting(settings.get(key)) for key in keys), *map(scores[number].get, metrics)]
        rows.append([number, outcome.status, *cells, outcome.fps, outcome.steps, outcome.minutes, outcome.error])
    return Table(["trial", "status", *keys, *metrics, "fps", "steps", "minutes", "error"], rows)


def _setting(value: Any) -> Cell:
    return json.dumps(value) if isinstance(value, list | tuple) else value


def write_tables(folder: Path, comparison: Comparison, groups: list[Group]) -> dict[str, Table]:
    """Each as Markdown, CSV and LaTeX, with `groups` side by side. What an earlier call wrote is removed."""
    candidates = {
        "summary": summary_table(comparison),
        "differences": differences_table(comparison),
        "classes": classes_table(comparison, groups),
        "figures": metrics_table(comparison, groups),
    }
    tables = {name: replace(table, digits=comparison.digits) for name, table in candidates.items() if table}
    folder.mkdir(exist_ok=True)
    for name in candidates:
        for suffix, text in (("md", Table.markdown), ("csv", Table.csv), ("tex", Table.latex)):
            if name in tables:
                write_atomically(folder / f"{name}.{suffix}", text(tables[name]).encode())
            else:
                (folder / f"{name}.{suffix}").unlink(missing_ok=True)
    return tables


def summary_table(comparison: Comparison) -> Table | None:
    if not comparison.metric:
        return None
    name, split, report = metric_name(comparison.metric), comparison.headline_split, comparison.report
    # Each column has a heading, a measure, and its key among the quoted figures.
    columns: list[tuple[str, Measure, str]] = [(f"{name}, validation", comparison.validation, "")]
    if split:
        columns.append((f"{name}, {split}", comparison.headline, "mean"))
    if report.fps:
        columns.append(("fps", lambda outcome: outcome.fps, "fps"))
    columns.append(("Minutes", lambda outcome: outcome.minutes, ""))
    rows: list[list[Cell]] = [
        [group.name, len(group.values(comparison.headline) or group.done), *(group.mean(m) for _, m, _ in columns)]
        for group in comparison.groups
    ]
    quoted = _quoted(comparison)
    rows += [[method, None, *(metrics.get(key) for *_, key in columns)] for method, metrics in quoted.items()]
    best = "".join(f" Best on validation: {group.name}." for group in comparison.ranked()[:1])
    unit = " in percent" * (comparison.scale == 100) + "; lower is better" * (comparison.direction < 0)
    caption = f"{name}{unit}. {SPREAD}{best}{_credit(comparison)}"
    return Table(["Config", "n", *(heading for heading, *_ in columns)], rows, caption)


def differences_table(comparison: Comparison) -> Table | None:
    rows: list[list[Cell]] = []
    for group, baseline in comparison.pairs():
        if gap := paired_difference(group, baseline, comparison.headline):
            low, high = gap.interval or (None, None)
            verdict = _verdict(gap.interval, comparison.direction)
            rows.append([group.name, baseline.name, gap.pairs, gap.mean, low, high, verdict])
    where = (comparison.headline_split or "validation") + ", in points" * (comparison.scale == 100)
    caption = (
        f"Differences in {metric_name(comparison.metric)} on {where}, paired by seed. "
        f"Low and high bound a {CONFIDENCE:.0%} Student's t interval, which covers the noise between seeds alone."
    )
    header = ["Config", "Against", "Pairs", "Difference", "Low", "High", "Verdict"]
    return Table(header, rows, caption, text_columns=2) if rows else None


def _verdict(interval: tuple[float, float] | None, direction: int) -> str:
    if interval is None:
        return "needs two seeds"
    least, most = sorted(direction * end for end in interval)
    return "better" if least > 0 else "worse" if most < 0 else "within the noise"


def classes_table(comparison: Comparison, groups: list[Group]) -> Table | None:
    quoted = _quoted(comparison)
    scores = [[comparison.by_class(outcome) for outcome in group.done.values()] for group in groups]
    rows: list[list[Cell]] = []
    for name in _classes(comparison):
        ours = [Mean.of(seed[name] for seed in seeds if name in seed) for seeds in scores]
        rows.append([name, *ours, *(metrics.get(name) for metrics in quoted.values())])
    if not rows:
        return None
    means = [group.mean(comparison.headline) for group in groups]
    rows.append(["Mean", *means, *(metrics.get("mean") for metrics in quoted.values())])
    caption = f"{metric_name(comparison.metric)} by class on {comparison.split}, in percent. {SPREAD}"
    return Table(["Class", *(group.name for group in groups), *quoted], rows, caption + _credit(comparison))


def metrics_table(comparison: Comparison, groups: list[Group]) -> Table | None:
    keys = dict.fromkeys(key for group in groups for outcome in group.done.values() for key in outcome.scores)
    rows: list[list[Cell]] = [
        [metric_name(key), *(group.mean(comparison.reported(key)) for group in groups)] for key in keys
    ]
    caption = f"Every metric on {comparison.split}, in percent. {SPREAD}"
    return Table(["Figure", *(group.name for group in groups)], rows, caption) if rows and comparison.split else None


def _classes(comparison: Comparison) -> list[str]:
    outcomes = (outcome for group in comparison.groups for outcome in group.done.values())
    return list(dict.fromkeys(name for outcome in outcomes for name in comparison.by_class(outcome)))


def _quoted(comparison: Comparison) -> dict[str, dict[str, float]]:
    """Leaves out figures for other classes than ours, as when the experiment is run on another dataset."""
    ours = {*_classes(comparison), "mean", "fps"}
    return {f"{method} (quoted)": row for method, row in comparison.report.quoted.items() if ours.issuperset(row)}


def _credit(comparison: Comparison) -> str:
    source = comparison.report.quoted_from
    return f" Quoted from {source}" if source and _quoted(comparison) else ""
