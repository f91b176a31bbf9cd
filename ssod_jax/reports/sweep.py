"""The report on a sweep, finished or not: one page, and its tables as Markdown, CSV and LaTeX."""

from collections.abc import Mapping
from pathlib import Path

from markupsafe import Markup

from ssod_jax.evaluation.names import metric_name
from ssod_jax.reports import page
from ssod_jax.reports.charts import overlaid_curves
from ssod_jax.runs.logs import read_metrics
from ssod_jax.sweeps.comparison import Comparison
from ssod_jax.sweeps.folder import Outcome, SweepFolder, SweepManifest, describe
from ssod_jax.sweeps.results import write_tables
from ssod_jax.sweeps.tables import Cell, Table, shown

MOST_SIDE_BY_SIDE = 6


def is_sweep(path: str | Path) -> bool:
    return SweepFolder(Path(path)).manifest_file.is_file()


def write_sweep_report(path: str | Path, out: Path | None = None) -> Path:
    folder = SweepFolder(Path(path))
    manifest, outcomes = folder.manifest(), folder.outcomes()
    comparison = Comparison(manifest, outcomes)
    leading = list(dict.fromkeys(comparison.ranked() + comparison.groups))[:MOST_SIDE_BY_SIDE]
    groups = [group for group in comparison.groups if group in leading]
    tables = write_tables(folder.path / "tables", comparison, groups)
    parts = {name: page.section(name.capitalize(), _markup(table), table.caption) for name, table in tables.items()}
    few = f"The {len(groups)} configs that lead on validation. " if len(groups) < len(comparison.groups) else ""
    logs = {group.name: [read_metrics(folder.run(number)) for number in group.numbers] for group in groups}
    curves = page.section("Curves", overlaid_curves(logs, comparison.metric), f"{few}One line for each seed.")
    sections = [*_overview(manifest, outcomes, comparison), *parts.values()]
    sections += [curves, _trials(manifest, outcomes, comparison)]
    return page.write_page(out or folder.path / "report.html", manifest.name, manifest.purpose, sections)


def _markup(table: Table) -> Markup:
    header, *rows = table.texts()
    return page.table(header, rows, table.text_columns)


def _overview(manifest: SweepManifest, outcomes: Mapping[int, Outcome], comparison: Comparison) -> list[Markup]:
    failed = sum(outcome.status == "failed" for outcome in outcomes.values())
    progress = f"{failed} failed, {len(manifest.trials) - len(outcomes)} still to end"
    entries = [("Trials done", f"{len(outcomes) - failed} of {len(manifest.trials)}", progress)]
    if not (ranked := comparison.ranked()):
        return [page.tiles(entries), page.note("No trial has a validation score, so no config is chosen as best.")]
    best, name, digits = ranked[0], metric_name(comparison.metric), comparison.digits
    entries.append((f"Best {name}", shown(best.mean(comparison.validation), digits), "on validation"))
    if comparison.headline_split:
        entries.append((f"Its {name}", shown(best.mean(comparison.headline), digits), f"on {comparison.split}"))
    runs = ", ".join(f"{number:03d}" for number in best.numbers)
    return [page.tiles(entries), Markup("<p>Best on validation: <b>{}</b> (trials {}).</p>").format(best.name, runs)]


def _trials(manifest: SweepManifest, outcomes: Mapping[int, Outcome], comparison: Comparison) -> Markup:
    rows = []
    for number, trial in enumerate(manifest.trials):
        row: list[Cell] = [f"{number:03d}", describe(trial.overrides), "still to end", None, None]
        if outcome := outcomes.get(number):
            status = f"failed: {outcome.error}" if outcome.error else outcome.status
            row[2:] = status, outcome.steps, comparison.validation(outcome)
        rows.append(row)
    trials = Table(
        ["Trial", "Overrides", "Status", "Steps", "Validation"], rows, text_columns=3, digits=comparison.digits
    )
    config = page.table(["Key", "Value"], sorted(manifest.config.items()), text_columns=2)
    return page.section("Trials", _markup(trials), page.folded("The base config", config))
