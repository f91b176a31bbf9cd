"""The charts of the reports."""

import math
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator

from ssod_jax.evaluation.metrics.voc import Curve
from ssod_jax.evaluation.names import LOSS, metric_name, percent
from ssod_jax.inference.lettering import has_font
from ssod_jax.reports.page import COLOURS, chart, new_figure

MOST_POINTS = 300
CURVES_ACROSS = 7
NAME_WIDTH = 16

Rows = Sequence[Mapping[str, Any]]
PREVIEW, HOLLOW = "val/preview_images", " (hollow: on fewer images)"


def chart_names(classes: Sequence[str]) -> list[str]:
    """Short, but never alike. A name that no font here can show gets its id, as the reader may lack the font too."""
    half = NAME_WIDTH // 2
    short = [name if len(name) <= NAME_WIDTH else f"{name[:half]}…{name[1 - half :]}" for name in classes]
    uses = Counter(short)
    names = [cut if uses[cut] == 1 else textwrap.fill(name, 3 * half) for name, cut in zip(classes, short, strict=True)]
    return [name if has_font(classes[label]) else f"{label}: {name}" for label, name in enumerate(names)]


def _plot(axes: Axes, rows: Rows, key: str, scale: float = 1, **style: Any) -> None:
    """A long series is averaged in blocks, which keeps the file small and the line readable."""
    points = np.array([(row["step"], row[key]) for row in rows if row.get(key) is not None], float)
    if len(points):
        steps, values = np.transpose(
            [part.mean(axis=0) for part in np.array_split(points, min(len(points), MOST_POINTS))]
        )
        style = {"marker": "o" if len(points) == 1 else "", "markersize": 3.5, **style}
        axes.plot(steps, scale * values, **style)


def _plot_scores(axes: Axes, rows: Rows, key: str, scale: float, **style: Any) -> None:
    """Previews are on fewer images, so they get hollow points and a line of their own."""
    _plot(axes, [row for row in rows if PREVIEW not in row], key, scale, marker="o", **style)
    if previews := [row for row in rows if PREVIEW in row]:
        hollow = {"markerfacecolor": "white", "linestyle": ":", "label": None}
        _plot(axes, previews, key, scale, marker="o", **style | hollow)


@chart("Loss, validation scores and learning rate by step")
def training_curves(rows: Rows, best_step: int | None) -> Figure:
    keys = list(dict.fromkeys(key for row in rows for key in row))
    scored = [key for key in keys if key.startswith("val/") and key not in ("val/loss", PREVIEW)]
    figure = new_figure(11.2, 3.1)
    loss, *scores, rate = figure.subplots(1, 3 if scored else 2, sharex=True, width_ratios=[3, 3, 2][not scored :])
    _plot(loss, rows, "train/loss", label="training")
    _plot(loss, rows, "val/loss", label="validation", marker="o")
    for key in keys:
        if key.startswith("train/") and key.endswith("_loss"):
            _plot(loss, rows, key, label=key[len("train/") : -len("_loss")].replace("_", " "), linewidth=0.8, alpha=0.8)
    loss.set_title("Loss")
    low, high = loss.dataLim.intervaly
    if 0 < 10 * low < high:
        loss.set_yscale("log")
        loss.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        loss.yaxis.set_major_formatter("{x:g}")
        loss.minorticks_off()
    for axes in scores:
        for number, key in enumerate(scored):
            _plot_scores(axes, rows, key, 100, label=metric_name(key.removeprefix("val/")), color=f"C{number}")
        if best_step is not None:
            axes.axvline(best_step, color="grey", linestyle=":", label="best checkpoint")
        axes.set(title=f"Validation scores, %{HOLLOW * (PREVIEW in keys)}", ylim=np.clip(axes.get_ylim(), -1, 101))
    _plot(rate, rows, "train/learning_rate")
    rate.set(title="Learning rate", ylim=(0, None))
    for axes in (loss, *scores, rate):
        axes.set(xlabel="step", xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize=8, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.22))
    return figure


@chart("Training loss and validation score by step, overlaid")
def overlaid_curves(logs: Mapping[str, Sequence[Rows]], metric: str) -> Figure:
    """One colour for each name, and one line for each of its logs."""
    figure = new_figure(11, 3.4 + 0.2 * len(logs))
    loss, score = figure.subplots(1, 2)
    for each, colour in zip(logs.values(), COLOURS, strict=False):
        for rows in each:
            _plot(loss, rows, "train/loss", color=colour, linewidth=1, alpha=0.8)
            _plot_scores(score, rows, f"val/{metric}", 1 if metric == LOSS else 100, color=colour, alpha=0.8)
    loss.set(title="Training loss (configs may weight its terms differently)", xlabel="step")
    previewed = any(PREVIEW in row for each in logs.values() for rows in each for row in rows)
    score.set(title=f"Validation {metric_name(metric)}{HOLLOW * previewed}", xlabel="step", xlim=(0, None))
    figure.legend([Line2D([], [], color=colour) for colour in COLOURS[: len(logs)]], logs, loc="outside lower left")
    return figure


@chart("Precision against recall for each class")
def precision_recall(curves: Mapping[str, Curve], operating: Mapping[str, tuple[float, float]]) -> Figure:
    """`operating` holds the recall and the precision at the threshold."""
    across = min(len(curves), CURVES_ACROSS)
    down = math.ceil(len(curves) / across)
    side = min(11.2 / across, 2.8)
    figure = new_figure(side * across, min(0.9 * side, 1.9) * down + 0.4)
    recalls = np.linspace(0, 1, MOST_POINTS)
    for place, (name, curve) in enumerate(curves.items()):
        axes = figure.add_subplot(down, across, place + 1)
        precisions = np.append(curve.precision, 0)[np.searchsorted(curve.recall, recalls)]
        axes.plot(recalls, precisions, linewidth=1.3)
        axes.fill_between(recalls, precisions, alpha=0.12, linewidth=0)
        if name in operating:
            axes.plot(*operating[name], "o", color="C1", markersize=4.5, clip_on=False)
        axes.set(xlim=(0, 1.02), ylim=(0, 1.03))
        axes.set_title(f"{name}: {percent(float(curve.voc12), 1)}", fontsize=9)
        axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        axes.set_yticks([0, 0.5, 1], ["0", "0.5", "1"])
        axes.tick_params(labelleft=place % across == 0, labelbottom=place + across >= len(curves), length=0)
    figure.supxlabel("recall", fontsize=9)
    figure.supylabel("precision", fontsize=9)
    return figure


@chart("Confusion matrix")
def confusion_matrix(
    counts: Int[np.ndarray, "true predicted"], true: Sequence[str], predicted: Sequence[str]
) -> Figure:
    side = min(1.8 + 0.4 * len(true), 8.5 if len(true) < 30 else 11)
    figure = new_figure(side, side)
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    # The square root lets rare confusions show beside the diagonal.
    axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1, interpolation="none")
    size = 8.5 if len(true) < 30 else 7
    for row, column in zip(*np.nonzero(counts), strict=True):
        ink = "white" if shares[row, column] > 0.35 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=ink, size=size, in_layout=False)
    axes.set_xticks(range(len(predicted)), predicted, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(true)), true)
    axes.set(xlabel="predicted", ylabel="true")
    axes.tick_params(length=0)
    axes.grid(visible=False)
    axes.spines[:].set_visible(False)
    return figure
