"""The class-by-class parts that detection and recognition reports share."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int
from markupsafe import Markup

from ssod_jax.evaluation.names import class_metric_name, percent
from ssod_jax.evaluation.summary import Summary
from ssod_jax.reports import page
from ssod_jax.reports.charts import chart_names, confusion_matrix

MOST_CHARTED = 49
WEAKEST = 3


def weakest_first(summary: Summary, key: str) -> list[str]:
    return sorted(summary.by_class[key], key=summary.by_class[key].__getitem__)


def weakest_sentence(summary: Summary, key: str) -> str:
    names = weakest_first(summary, key)
    if len(names) <= WEAKEST:
        return ""
    listed = ", ".join(f"{name} ({percent(summary.by_class[key][name], 1)})" for name in names[:WEAKEST])
    return f"{class_metric_name(key)} is lowest for {listed}."


def class_table(summary: Summary, key: str) -> Markup:
    """Weakest first by the figure `key`, which gets bars."""
    header, rows = summary.class_table()
    column, values = header.index(class_metric_name(key)), summary.by_class[key]
    for row in rows:
        row[column] = page.bar(values[row[0]], row[column])
    return page.table(header, sorted(rows, key=lambda row: values[row[0]]))


def confusion_blocks(
    counts: Int[np.ndarray, "true predicted"], classes: Sequence[str], extra: Sequence[str]
) -> list[str]:
    """`extra` names the last row and the last column, which stand for no class. They are left out if empty."""
    involved = counts.sum(axis=0) + counts.sum(axis=1)
    confused = (involved - 2 * counts.diagonal())[:-1]
    present = np.flatnonzero(involved[:-1])
    shown = np.sort(present[np.argsort(-confused[present], kind="stable")[:MOST_CHARTED]]).tolist()
    rows, columns = (shown + [len(classes)] * bool(line.any()) for line in (counts[-1], counts[:, -1]))
    names = chart_names(classes)
    true, predicted = ([(*names, last)[i] for i in places] for last, places in zip(extra, (rows, columns), strict=True))
    cut = f"These are the {len(shown)} most confused of {len(present)} classes." if len(shown) < len(present) else ""
    return [cut, confusion_matrix(counts[np.ix_(rows, columns)], true, predicted)]
