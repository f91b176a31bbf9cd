"""The report on a sweep, finished or not: one page, and its tables as Markdown, CSV and LaTeX."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ssod_jax.evaluation.names import metric_name
from ssod_jax.io.files import write_atomically
from ssod_jax.reports import page
from ssod_jax.runs.logs import read_metrics
from ssod_jax.sweeps.comparison import Comparison, Group
from ssod_jax.sweeps.folder import Outcome, SweepFolder, SweepManifest, describe
from ssod_jax.sweeps.results import classes_table, differences_table, metrics_table, summary_table
from ssod_jax.sweeps.tables import Cell, Table, shown

MOST_SIDE_BY_SIDE = 6


def is_sweep(path: str | Path) -> bool:
    return SweepFolder(Path(path)).manifest_file.is_file()


def write_sweep_report(path: str | Path) -> Path:
    folder = SweepFolder(Path(path))
    manifest, outcomes = folder.manifest(), folder.outcomes()
    comparison = Comparison(manifest, outcomes)
    leading = list(dict.fromkeys(comparison.ranked() + comparison.groups))[:MOST_SIDE_BY_SIDE]
    groups = [group for group in comparison.groups if group in leading]
    candidates = {
        "summary": summary_table(comparison),
        "differences": differences_table(comparison),
        "classes": classes_table(comparison, groups),
        "figures": metrics_table(comparison, groups),
    }
    tables = {name: replace(table, digits=comparison.digits) for name, table in candidates.items() if table}
    for name in candidates:
        _write_table(folder.path / "tables" / name, tables.get(name))
    parts = {name: page.section(name.capitalize(), _markup(table), table.caption) for name, table in tables.items()}
    few = f"The {len(groups)} configs that lead on validation. " if len(groups) < len(comparison.groups) else ""
    curves = page.section("Curves", _curves(folder, groups, comparison.metric), f"{few}One line for each seed.")
    sections = [*_overview(manifest, outcomes, comparison), *parts.values()]
    sections += [curves, _trials(manifest, outcomes, comparison)]
    return page.write_page(folder.path / "report.html", manifest.name, manifest.purpose, sections)


def _write_table(stem: Path, table: Table | None) -> None:
    """Without a table, removes what an earlier report wrote."""
    stem.parent.mkdir(exist_ok=True)
    for suffix, text in ((".md", Table.markdown), (".csv", Table.csv), (".tex", Table.latex)):
        if table:
            write_atomically(stem.with_suffix(suffix), text(table).encode())
        else:
            stem.with_suffix(suffix).unlink(missing_ok=True)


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
    if comparison.split:
        entries.append((f"Its {name}", shown(best.mean(comparison.headline), digits), f"on {comparison.split}"))
    runs = ", ".join(f"{number:03d}" for number in best.numbers)
    return [page.tiles(entries), Markup("<p>Best on validation: <b>{}</b> (trials {}).</p>").format(best.name, runs)]


@page.chart("Training loss and validation score against steps, for each config")
def _curves(folder: SweepFolder, groups: list[Group], metric: str) -> Figure:
    figure = page.new_figure(11, 3.6 + 0.2 * len(groups))
    loss, score = figure.subplots(1, 2)
    for group, colour in zip(groups, page.COLOURS, strict=False):
        for number in group.numbers:
            rows = read_metrics(folder.run(number))
            for axes, key, scale, marker in ((loss, "train/loss", 1, ""), (score, f"val/{metric}", 100, ".")):
                steps, values = [row["step"] for row in rows if key in row], [row[key] for row in rows if key in row]
                axes.plot(steps, [scale * value for value in values], color=colour, marker=marker, lw=1, alpha=0.8)
    loss.set(title="Training loss (configs may weight its terms differently)", xlabel="step")
    score.set(title=f"Validation {metric_name(metric)}", xlabel="step")
    handles = [Line2D([], [], color=colour) for colour in page.COLOURS[: len(groups)]]
    figure.legend(handles, [group.name for group in groups], loc="outside lower left")
    return figure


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
