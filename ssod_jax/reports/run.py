"""The report on one run."""

import logging
from collections.abc import Sequence
from pathlib import Path

from markupsafe import Markup

from ssod_jax.config.overrides import flatten
from ssod_jax.config.ready import is_packed
from ssod_jax.data.sizes import ObjectSizes
from ssod_jax.data.splits import spread
from ssod_jax.errors import UserError
from ssod_jax.evaluation.models import evaluate
from ssod_jax.evaluation.names import class_metric_name, metric_name, percent, protocol
from ssod_jax.evaluation.scores import DetectionMetrics
from ssod_jax.evaluation.split import Split, run_split
from ssod_jax.evaluation.summary import Summary
from ssod_jax.inference.predictor import Predictor
from ssod_jax.reports import page
from ssod_jax.reports.charts import training_curves
from ssod_jax.reports.detection import RANKING_METRIC, detection_sections
from ssod_jax.reports.pictures import with_maps
from ssod_jax.reports.recognition import recognition_sections
from ssod_jax.runs.opening import open_model
from ssod_jax.runs.run import Run

log = logging.getLogger(__name__)

REPORT_FILE = "report.html"
TILES = ("accuracy", "voc07_map", "voc12_map", "coco_ap", "precision", "recall", "miou")
SAMPLES = 4


def _tiles(metrics: dict[str, float | None], summary: Summary | None = None) -> Markup:
    def remark(key: str) -> str:
        return f"95% CI {summary.interval(key, 1)}" if summary and key in summary.intervals else protocol(key)

    return page.tiles(
        (metric_name(key), f"{percent(metrics[key], 1)}%", remark(key)) for key in TILES if key in metrics
    )


def _scores(run: Run, summary: Summary, split: Split, warnings: Sequence[str] = ()) -> Markup:
    if run.summary["best_score"] is None:
        caveat = "No validation chose the checkpoint or the threshold: they are the last one and a fixed default."
    else:
        caveat = "Training chose its best checkpoint on this split, so publish a test split's scores." * split.validated
    return page.section(
        "Scores",
        *map(page.note, (*split.warnings, *warnings)),
        _tiles(summary.metrics, summary),
        f"{summary.conditions()} {caveat}",
        page.folded("Every metric, with its protocol", page.table(*summary.metric_table(), text_columns=2)),
    )


def _not_measured(run: Run, reason: str) -> Markup:
    """What training recorded is still shown."""
    recorded = run.summary["scores"]
    return page.section(
        "Scores",
        *([_tiles(recorded), "These are the validation scores that training recorded."] if recorded else []),
        page.note(f"Not measured: scores by class, mistakes and pictures. {reason}"),
    )


def _sizes(sizes: ObjectSizes, summary: Summary) -> Markup:
    scores = summary.by_class[RANKING_METRIC]
    rows = [
        [name, *(f"{side:.0f}" for side in sides), percent(matchable, 0), page.bar(ap, percent(ap, 1))]
        for name, (*sides, matchable) in sorted(sizes.by_class.items(), key=lambda row: row[1].p50)
        if (ap := scores.get(name)) is not None
    ]
    return page.section(
        "Object sizes",
        f"Each object's longer side in the pixels that the network sees, which scales a typical image by "
        f"{sizes.scale:.2f}. “Matchable” is the share of a class that the model can learn to find at that size.",
        page.table(["Class", "5%", "Median", "95%", "Matchable, %", class_metric_name(RANKING_METRIC)], rows),
    )


def _samples(predictor: Predictor, split: Split) -> Markup:
    """Evenly spread, so that they are typical. Images with true masks come first."""
    examples = [e for e in split.examples if e.mask] or [e for e in split.examples if len(e.labels)]
    chosen = spread(examples, SAMPLES)
    found = predictor([example.image for example in chosen], maps=True)
    has_maps = bool(found[0].maps)
    cards = [
        (Path(example.image.name).name, with_maps(example, one, split.dataset.classes, 260 if has_maps else 640))
        for example, one in zip(chosen, found, strict=True)
    ]
    if not has_maps:
        return page.section("Sample images", "This model has no masks or attention maps.", page.gallery(cards, 480))
    legend = "Evenly spaced images of the split. Each heat map runs from its own lowest value, dark, to its highest."
    return page.section("Masks and attention", legend, page.gallery(cards, 1000))


def _measured(run: Run, source: str | None, split_name: str | None, checkpoint: str) -> list[Markup]:
    if not (source or split_name) and run.config.data.val_split == "none":
        raise UserError("The run has no validation split. Name another with --split.")
    split = run_split(run, source, split_name)
    split.require_labels()
    predictor = open_model(run.path, checkpoint, {})
    evaluation = evaluate(predictor, split)
    scored, summary = evaluation.sheet, Summary.of_model(evaluation)
    if not isinstance(scored, DetectionMetrics):
        return [_scores(run, summary, split), *recognition_sections(scored, split, summary)]
    sizes = ObjectSizes(split.examples, split.dataset.classes, predictor.spec, run.detector.matchable)
    mistakes, *rest = detection_sections(scored, split, summary)
    scores = _scores(run, summary, split, sizes.warnings())
    return [scores, mistakes, _sizes(sizes, summary), *rest, _samples(predictor, split)]


def _training(run: Run) -> Markup:
    rows, validated = run.metrics(), run.summary["best_score"] is not None
    settings = [(key, str(value)) for key, value in flatten(run.config).items()]
    return page.section(
        "Training",
        training_curves(rows, run.summary["best_step"] if validated else None) if rows else "Nothing is logged yet.",
        "" if validated else page.note("Not measured: validation loss and scores during training."),
        page.folded("Config", page.table(["Key", "Value"], settings, text_columns=2)),
    )


def write_run_report(
    path: str | Path,
    source: str | None = None,
    split: str | None = None,
    checkpoint: str | None = None,
    out: Path | None = None,
) -> Path:
    """Scores the best checkpoint on the run's validation images, unless told otherwise.

    If they are out of reach, the report says so and shows the rest. What is asked for by name must be there.
    """
    run = Run.open(path)
    try:
        scores, *details = _measured(run, source, split, checkpoint or "best")
    except (UserError, OSError) as error:
        if source or split or checkpoint:
            raise
        log.warning("The report shows only what training recorded. %s", error)
        scores, details = _not_measured(run, str(error)), []
    progress = run.summary
    facts = [
        run.config.detector,
        f"{len(run.classes)} classes",
        f"{progress['step']:,} steps in {progress['minutes']:.1f} minutes{'' if run.finished else ', unfinished'}",
        f"checkpoint {checkpoint}" if checkpoint else f"checkpoint of step {progress['best_step']:,}",
        f"scored on {source or run.config.data.source or 'generated scenes'}",
    ]
    sections = [scores, _training(run), *details]
    beside = Path(f"{run.path.stem}.html") if is_packed(run.path) else Path(path) / REPORT_FILE
    return page.write_page(out or beside, run.path.name, " · ".join(facts), sections)
