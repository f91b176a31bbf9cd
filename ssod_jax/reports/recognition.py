"""The sections that explain a recogniser's accuracy."""

import numpy as np
from markupsafe import Markup

from ssod_jax.evaluation.metrics.confusion import count_pairs
from ssod_jax.evaluation.scores import RecognitionMetrics
from ssod_jax.evaluation.split import Split
from ssod_jax.evaluation.summary import Summary
from ssod_jax.reports import page
from ssod_jax.reports.classes import class_table, confusion_blocks, weakest_sentence
from ssod_jax.reports.pictures import fitted

WORST_IMAGES = 24
NO_CLASS = "(another class)"


def recognition_sections(scored: RecognitionMetrics, split: Split, summary: Summary) -> list[Markup]:
    truth, names = scored.truth, (*scored.classes, NO_CLASS)
    answers = scored.answers % len(names)  # No answer among the dataset's classes becomes the last name.
    confidence = np.zeros(scored.images)
    np.maximum.at(confidence, scored.found.images, scored.found.scores)
    wrong = np.flatnonzero(answers != truth.labels)
    cards = [
        (
            f"{names[truth.labels[row]]}, taken for {names[answers[row]]} ({confidence[truth.images[row]]:.2f})",
            {"": fitted(split.examples[truth.images[row]].image.read(), 128)[0]},
        )
        for row in wrong[np.argsort(-confidence[truth.images[wrong]], kind="stable")[:WORST_IMAGES]]
    ]
    tally = f"{len(wrong):,} of {len(truth):,} images are wrong."
    counts = count_pairs(truth.labels, answers, len(names))
    return [
        page.section(
            "Worst images",
            f"{tally} These are the most confident mistakes, among which wrong labels gather." if cards else tally,
            page.gallery(cards, 110),
        ),
        page.section(
            "Confusion",
            "Counts, shaded by their share of the row.",
            *confusion_blocks(counts, scored.classes, [NO_CLASS, NO_CLASS]),
        ),
        page.section("Classes", weakest_sentence(summary, "accuracy"), class_table(summary, "accuracy")),
    ]
