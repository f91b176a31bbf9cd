"""The sections that explain a detector's scores."""

from pathlib import Path

import numpy as np
from jaxtyping import Int
from markupsafe import Markup

from ssod_jax.evaluation.metrics.matching import MATCH_IOU, Matches, ranking
from ssod_jax.evaluation.metrics.mistakes import (
    LARGE_SIDE,
    NEAR_IOU,
    OVERLAPPING_IOU,
    SMALL_SIDE,
    Mistake,
    confusion,
    count_mistakes,
    explain_false,
    group_recalls,
    object_groups,
)
from ssod_jax.evaluation.names import percent
from ssod_jax.evaluation.scores import DetectionMetrics
from ssod_jax.evaluation.split import Split
from ssod_jax.evaluation.summary import Summary
from ssod_jax.reports import page
from ssod_jax.reports.charts import chart_names, precision_recall
from ssod_jax.reports.classes import MOST_CHARTED, class_table, confusion_blocks, weakest_first, weakest_sentence
from ssod_jax.reports.pictures import close_up, judged

RANKING_METRIC = "voc12_map"
WORST_IMAGES, WORST_DETECTIONS = 6, 12
MISTAKES = {
    Mistake.WRONG_CLASS: ("wrong class", "on an object of another class"),
    Mistake.POOR_BOX: ("poor box", f"right class, IoU {NEAR_IOU} to {MATCH_IOU}"),
    Mistake.DUPLICATE: ("duplicate", "on an object already found"),
    Mistake.BACKGROUND: ("background", "any other false detection"),
    Mistake.MISSED: ("missed", "an object with none of these"),
}
ADVICE = {
    Mistake.WRONG_CLASS: "The confusion matrix shows which pairs of classes need more examples, or clearer labels.",
    Mistake.POOR_BOX: "Longer training or a larger input tightens boxes. Check, too, that the labelled ones are tight.",
    Mistake.DUPLICATE: "Merge overlapping boxes at a lower IoU.",
    Mistake.BACKGROUND: "Look for unlabelled objects in the worst images, and add training images of such backgrounds.",
    Mistake.MISSED: "Train for longer, and add examples of the groups and classes with the lowest recall.",
}
GROUPS = {
    "small": f"area under {SMALL_SIDE}²",
    "medium": f"{SMALL_SIDE}² to {LARGE_SIDE}²",
    "large": f"{LARGE_SIDE}² or more",
    "overlapping": f"IoU ≥ {OVERLAPPING_IOU} with another",
    "apart": "not overlapping",
}


def _mistakes(every: Matches, shown: Matches, totals: Int[np.ndarray, " mistakes"], summary: Summary) -> Markup:
    commonest, everything = Mistake(int(totals.argmax())), max(int(totals.sum()), 1)
    finding = f"The commonest mistake is “{MISTAKES[commonest][0]}”, at {totals[commonest]:,} of {everything:,}."
    kinds = [(*MISTAKES[kind], page.bar(totals[kind] / everything, f"{totals[kind]:,}")) for kind in Mistake]
    unfound, weak = np.sum(~shown.truth.ignored) - shown.hit.sum(), every.hit.sum() - shown.hit.sum()
    members = object_groups(shown.truth)
    groups = [
        (name, GROUPS[name], f"{members[name].sum():,}", page.bar(recall or 0, percent(recall, 1)))
        for name, recall in group_recalls(shown).items()
    ]
    return page.section(
        "What to fix",
        f"{finding} {ADVICE[commonest]}" if totals.any() else "There is no mistake at this threshold.",
        f"Of the {unfound:,} objects without a hit, {weak:,} have one that scores below the threshold." if weak else "",
        weakest_sentence(summary, RANKING_METRIC),
        page.columns(
            page.table(["Mistake", "Meaning", "At the threshold"], kinds, text_columns=2),
            page.table(["Objects", "Meaning", "Count", "Recall, %"], groups, text_columns=2),
        ),
    )


def _classes(scored: DetectionMetrics, summary: Summary) -> Markup:
    curves, operating, titles = {}, {}, dict(zip(scored.classes, chart_names(scored.classes), strict=True))
    for name in weakest_first(summary, RANKING_METRIC)[:MOST_CHARTED]:
        curves[titles[name]] = scored.curves[scored.classes.index(name)]
        if name in summary.by_class["precision"]:
            operating[titles[name]] = summary.by_class["recall"][name], summary.by_class["precision"][name]
    which = "each class" if len(curves) == len(summary.objects) else f"the {len(curves)} weakest classes"
    return page.section(
        "Classes",
        f"Precision against recall at IoU {MATCH_IOU} for {which}, weakest first, with VOC12 AP. "
        "The dot marks the threshold.",
        precision_recall(curves, operating),
        class_table(summary, RANKING_METRIC),
    )


def _confusion(shown: Matches, classes: tuple[str, ...], wrong_class: int) -> Markup:
    counts = confusion(shown, len(classes))
    between = int(counts[:-1, :-1].sum() - counts[:-1, :-1].trace())
    tally = f"The cells between two classes hold {between:,} of the {wrong_class:,} “wrong class” mistakes."
    if wrong_class > between:
        tally += (
            f" The other {wrong_class - between:,} lie on an object that another detection took, or on an ignored one,"
            " and so are in “(extra)”."
        )
    return page.section(
        "Confusion",
        "Counts at the threshold, shaded by their share of the row. Each object counts once. “(not found)” holds those "
        "that no detection took, and “(extra)” the false detections that found no object free.",
        tally if wrong_class else "",
        *confusion_blocks(counts, classes, ["(extra)", "(not found)"]),
    )


def _worst(split: Split, shown: Matches, counts: Int[np.ndarray, "images mistakes"]) -> Markup:
    cards, totals = [], counts.sum(axis=1)
    for place in np.argsort(-totals, kind="stable")[: min(WORST_IMAGES, np.count_nonzero(totals))]:
        example = split.examples[place]
        tally = ", ".join(f"{counts[place, kind]} {MISTAKES[kind][0]}" for kind in Mistake if counts[place, kind])
        pictures = judged(example, place, shown, split.dataset.classes, width=540)
        cards.append((f"{Path(example.image.name).name}: {tally}", pictures))
    legend = "Green is a hit, red is unfound or false, and blue is ignored. Large images are cropped to their boxes."
    return page.section("Worst images", legend if cards else "No image has a mistake.", page.gallery(cards, 900))


def _confident_false(split: Split, every: Matches) -> Markup:
    false, (kinds, _) = every.found[every.false], explain_false(every)
    cards = [
        (
            f"{split.dataset.classes[false.labels[row]]} {false.scores[row]:.3f}, {MISTAKES[Mistake(kinds[row])][0]}, "
            f"in {Path((example := split.examples[false.images[row]]).image.name).name}",
            {"": close_up(example, false.boxes[row], 200)},
        )
        for row in ranking(false.scores)[:WORST_DETECTIONS]
    ]
    legend = "Shown whatever the threshold. They push it up and cost the most AP, and some may be unlabelled objects."
    return page.section("Most confident false detections", legend if cards else "None.", page.gallery(cards, 160))


def detection_sections(scored: DetectionMetrics, split: Split, summary: Summary) -> list[Markup]:
    shown = scored.matches.above(scored.threshold or 0)
    counts = count_mistakes(shown, scored.images)
    matrix = _confusion(shown, scored.classes, int(counts[:, Mistake.WRONG_CLASS].sum()))
    mistakes = _mistakes(scored.matches, shown, counts.sum(axis=0), summary)
    pictures = _worst(split, shown, counts), _confident_false(split, scored.matches)
    return [mistakes, _classes(scored, summary), matrix, *pictures]
