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
    metrics: dict[str, float | None]
    intervals: dict[str, tuple[float, float]]
    by_class: dict[str, dict[str, float]]
    split: str
    images: int
    objects: dict[str, int]
    rules: dict[str, Any] = field(default_factory=dict)
    """Whichever apply of max_detections, threshold, object_sizes, masks and trained_on."""

    @classmethod
    def of_metrics(cls, scored: SplitMetrics, split: str, **rules: Any) -> Self:
        objects = {name: count for name, count in zip(scored.classes, scored.objects.tolist(), strict=True) if count}
        if not objects:
            raise UserError(f"The split {split!r} has no objects to find, so there is nothing to score.")
        rules = rules | {"threshold": scored.threshold} if isinstance(scored, DetectionMetrics) else {}
        rules = {name: value for name, value in rules.items() if value is not None}
        return cls(scored.figures, scored.intervals, scored.by_class, split, scored.images, objects, rules)

    @classmethod
    def of_model(cls, evaluation: Evaluation) -> Self:
        model, ious = evaluation.spec, evaluation.mask_ious
        rules = {"max_detections": model.max_detections, "object_sizes": model.object_sizes}
        summary = cls.of_metrics(evaluation.sheet, evaluation.split.name, **rules, masks=evaluation.masks or None)
        if evaluation.split.trained_on:
            summary.rules["trained_on"] = evaluation.split.trained_on
        if not ious:
            return summary
        metrics = summary.metrics | {"miou": fmean(ious.values())}
        return replace(summary, metrics=metrics, by_class=summary.by_class | {"miou": ious})

    def record(self) -> dict[str, Any]:
        """As JSON holds it, with the metrics and the rules at the top level."""
        if not self.metrics:
            return {"split": self.split, "images": self.images}
        rest = asdict(self)
        metrics, rules = rest.pop("metrics"), rest.pop("rules")
        return json.loads(json.dumps(metrics | rules | rest))

    def conditions(self) -> str:
        objects = "" if "accuracy" in self.metrics else f", {sum(self.objects.values()):,} objects to find"
        sentences = [f"Split {self.split!r}: {self.images:,} images{objects}."]
        wording = {
            "max_detections": "Detection limit: {}.",
            "threshold": "Threshold: {:.3f}.",
            "object_sizes": "Objects outside {0[0]:g} to {0[1]:g} pixels are ignored.",
            "trained_on": "Images that the model trained on: {:,}.",
            "masks": "Images with a true mask: {:,}.",
        }
        sentences += [text.format(self.rules[rule]) for rule, text in wording.items() if rule in self.rules]
        return " ".join(sentences)

    def interval(self, key: str, digits: int = 2) -> str:
        return " to ".join(percent(end, digits) for end in self.intervals.get(key, ()))

    def metric_table(self) -> tuple[list[str], list[list[str]]]:
        rows = [[metric_name(k), protocol(k), percent(value), self.interval(k)] for k, value in self.metrics.items()]
        return ["Metric", "Protocol", "%", "95% interval"], rows

    def class_table(self) -> tuple[list[str], list[list[str]]]:
        rows = [
            [name, f"{count:,}", *(percent(values.get(name), 1) for values in self.by_class.values())]
            for name, count in self.objects.items()
        ]
        return ["Class", "Count", *map(class_metric_name, self.by_class)], rows

    def print(self, as_json: bool) -> None:
        if as_json:
            print(json.dumps(self.record(), indent=2))
        if as_json or not self.metrics:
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
