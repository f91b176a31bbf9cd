"""Several runs side by side, all scored on the same images."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from markupsafe import Markup

from ssod_jax.config.overrides import flatten
from ssod_jax.config.ready import FOLDER
from ssod_jax.errors import UserError
from ssod_jax.evaluation.names import LOSS, class_metric_name, direction, metric_name, percent
from ssod_jax.evaluation.request import summaries_on_same_images
from ssod_jax.evaluation.summary import Summary
from ssod_jax.reports import page
from ssod_jax.reports.charts import overlaid_curves
from ssod_jax.runs.run import Run

log = logging.getLogger(__name__)

COMPARISON_FILE = "comparison.html"


def _named(paths: Sequence[Path]) -> dict[str, Run]:
    """By as much of their paths as tells them apart."""
    runs = list({(run := Run.open(path)).path: run for path in paths}.values())
    if not 2 <= len(runs) <= len(page.COLOURS):
        raise UserError(f"A comparison takes from 2 to {len(page.COLOURS)} different runs, not {len(runs)}.")
    places = [Path(run.path.stem).absolute() if run.path.parent == FOLDER.resolve() else run.path for run in runs]
    shared = os.path.commonpath([place.parent for place in places])
    return {str(place.relative_to(shared)): run for place, run in zip(places, runs, strict=True)}


def _row(title: str, key: str, values: Sequence[float | None]) -> list[str]:
    """The best is bold, unless all look alike."""
    texts = [percent(value, 1) for value in values]
    best = percent(max((v for v in values if v is not None), key=lambda v: direction(key) * v, default=None), 1)
    return [title, *(page.bold(text) if text == best and len(set(texts)) > 1 else text for text in texts)]


def _metrics_table(by_run: Mapping[str, Mapping[str, float | None]], more: Sequence[Sequence[str]] = ()) -> Markup:
    keys = dict.fromkeys(key for metrics in by_run.values() for key in metrics if key != LOSS)
    rows = [_row(metric_name(key), key, [metrics.get(key) for metrics in by_run.values()]) for key in keys]
    return page.table(["Metric, %", *by_run], [*rows, *more])


def _scores(summaries: Mapping[str, Summary], notes: Sequence[str]) -> Markup:
    first, every = next(iter(summaries.values())), summaries.values()
    more = [[f"{metric_name(key)}, 95% interval", *(one.interval(key, 1) for one in every)] for key in first.intervals]
    if "threshold" in first.rules:
        more.append(["Threshold", *(f"{one.rules['threshold']:.3f}" for one in every)])
    return page.section(
        "Scores",
        f"Every run is scored on the same {first.images:,} images, the split {first.split!r}, at its own threshold. "
        "The best in each row is bold. Seeds alone move a score: a sweep measures by how much.",
        *map(page.note, notes),
        _metrics_table({name: one.metrics for name, one in summaries.items()}, more),
    )


def _classes(summaries: Mapping[str, Summary], metric: str) -> Markup:
    objects = {name: count for one in summaries.values() for name, count in one.objects.items()}

    def table(key: str) -> Markup:
        by_run = [one.by_class.get(key, {}) for one in summaries.values()]
        rows = [_row(name, key, [scores.get(name) for scores in by_run]) for name in objects]
        header = ["Class", "Count", *summaries]
        return page.table(header, [[name, f"{objects[name]:,}", *cells] for name, *cells in rows])

    keys = list(dict.fromkeys(key for one in summaries.values() for key in one.by_class))
    first, *others = sorted(keys, key=lambda key: key != metric)
    folded = (page.folded(class_metric_name(key), table(key)) for key in others)
    return page.section("Classes", f"{class_metric_name(first)}, in percent.", table(first), *folded)


def _settings(runs: Mapping[str, Run]) -> Markup:
    configs = [flatten(run.config) for run in runs.values()]
    values = {key: [config.get(key, "–") for config in configs] for key in sorted(set().union(*configs))}
    differing = [[key, *map(str, row)] for key, row in values.items() if any(value != row[0] for value in row)]
    shared = [[key, str(row[0])] for key, row in values.items() if all(value == row[0] for value in row)]
    return page.section(
        "Settings that differ",
        page.table(["Key", *runs], differing, text_columns=len(runs) + 1) if differing else "None.",
        page.folded("Settings that they share", page.table(["Key", "Value"], shared, text_columns=2)),
    )


def _training(runs: Mapping[str, Run], metric: str) -> Markup:
    summaries = [run.summary for run in runs.values()]
    rows = [
        ["Steps", *(f"{one['step']:,}" for one in summaries)],
        ["Minutes", *(f"{one['minutes']:.1f}" for one in summaries)],
        ["Best checkpoint", *(f"{one['best_step']:,}" for one in summaries)],
        ["Finished", *("yes" if run.finished else "no" for run in runs.values())],
    ]
    return page.section(
        "Training",
        overlaid_curves({name: [run.metrics()] for name, run in runs.items()}, metric),
        "Each curve is on its run's own validation images.",
        page.table(["", *runs], rows),
    )


def write_comparison(
    paths: Sequence[Path],
    source: str | None = None,
    split: str | None = None,
    checkpoint: str | None = None,
    out: Path | None = None,
) -> Path:
    """On the first run's validation images, unless told otherwise. If those are out of reach, the page says so."""
    runs = _named(paths)
    first = next(iter(runs.values()))
    metric = first.spec.metric
    try:
        summaries, notes = summaries_on_same_images(runs, source, split, checkpoint or "best")
        scores, classes = _scores(summaries, notes), _classes(summaries, metric)
        subtitle = f"Scored on {source or first.config.data.source or 'generated scenes'}"
    except (UserError, OSError) as error:
        if source or split or checkpoint:
            raise
        log.warning("The comparison shows only what training recorded. %s", error)
        note = page.note(f"Not measured: scores on the same images, and scores by class. {error}")
        recorded = _metrics_table({name: run.summary["scores"] for name, run in runs.items()})
        scores, classes = page.section("Scores", note, recorded), Markup()
        subtitle = "Each run's own validation scores, as training recorded them"
    sections = [_settings(runs), scores, _training(runs, metric), classes]
    return page.write_page(out or Path(COMPARISON_FILE), " · ".join(runs), subtitle, sections)
