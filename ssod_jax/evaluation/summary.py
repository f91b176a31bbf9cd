"""Scores as one record, for JSON, and that record as tables for a terminal."""

import json
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.table import Column, Table

from ssod_jax.errors import UserError
from ssod_jax.evaluation.models import Evaluation
from ssod_jax.evaluation.names import class_metric_name, metric_name, percent, protocol
from ssod_jax.evaluation.scores import DetectionMetrics, SplitMetrics


@dataclass(frozen=True)
class Summary:
    figures: dict[str, float | None]
    intervals: dict[str, tuple[float, float]]
    by_class: dict[str, dict[str, float]]
    split: str
    images: int
    objects: dict[str, int]
    rules: dict[str, Any] = field(default_factory=dict)
    """Whichever apply of max_detections, threshold, object_sizes and masks."""

    @classmethod
    def of_metrics(cls, sheet: SplitMetrics, split: str, **rules: Any) -> Self:
        objects = {name: count for name, count in zip(sheet.classes, sheet.objects.tolist(), strict=True) if count}
        if not objects:
            raise UserError(f"The split {split!r} has no objects to find, so there is nothing to score.")
        rules = rules | {"threshold": sheet.threshold} if isinstance(sheet, DetectionMetrics) else {}
        rules = {name: value for name, value in rules.items() if value is not None}
        return cls(sheet.figures, sheet.intervals, sheet.by_class, split, sheet.images, objects, rules)

    @classmethod
    def of_model(cls, evaluation: Evaluation) -> Self:
        model, ious = evaluation.spec, evaluation.mask_ious
        rules = {"max_detections": model.max_detections, "object_sizes": model.object_sizes}
        summary = cls.of_metrics(evaluation.sheet, evaluation.split.name, **rules, masks=evaluation.masks or None)
        if not ious:
            return summary
        figures = summary.figures | {"miou": fmean(ious.values())}
        return replace(summary, figures=figures, by_class=summary.by_class | {"miou": ious})

    def json(self) -> str:
        """The figures and the rules stand at the top level."""
        rest = asdict(self)
        figures, rules = rest.pop("figures"), rest.pop("rules")
        return json.dumps(figures | rules | rest, indent=2)

    def conditions(self) -> str:
        objects = "" if "accuracy" in self.figures else f", {sum(self.objects.values()):,} objects to find"
        sentences = [f"Split {self.split!r}: {self.images:,} images{objects}."]
        wording = {
            "max_detections": "Detection limit: {}.",
            "threshold": "Threshold: {:.3f}.",
            "object_sizes": "Objects outside {0[0]:g} to {0[1]:g} pixels are ignored.",
            "masks": "Images with a true mask: {:,}.",
        }
        sentences += [text.format(self.rules[rule]) for rule, text in wording.items() if rule in self.rules]
        return " ".join(sentences)

    def interval(self, key: str, digits: int = 2) -> str:
        return " to ".join(percent(end, digits) for end in self.intervals.get(key, ()))

    def metric_table(self) -> tuple[list[str], list[list[str]]]:
        rows = [[metric_name(k), protocol(k), percent(value), self.interval(k)] for k, value in self.figures.items()]
        return ["Figure", "Protocol", "%", "95% interval"], rows

    def class_table(self) -> tuple[list[str], list[list[str]]]:
        rows = [
            [name, f"{count:,}", *(percent(values.get(name), 1) for values in self.by_class.values())]
            for name, count in self.objects.items()
        ]
        return ["Class", "Count", *map(class_metric_name, self.by_class)], rows

    def print(self, as_json: bool) -> None:
        if as_json:
            print(self.json())
            return
        console = Console(markup=False, emoji=False, highlight=False)
        for (header, rows), text_columns in ((self.class_table(), 1), (self.metric_table(), 2)):
            columns = (
                Column(name, justify="left" if place < text_columns else "right", overflow="fold")
                for place, name in enumerate(header)
            )
            table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
            for row in rows:
                table.add_row(*row)
            console.print(table, "")
        console.print(self.conditions(), soft_wrap=True)
