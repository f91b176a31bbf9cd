"""Random cases on a coarse grid, where equal scores, equal overlaps and overlaps right at a threshold are common."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from score_cases import found_of, truth_of

from ssod_jax.boxes import iou
from ssod_jax.evaluation.metrics.coco import coco_scores, to_xywh
from ssod_jax.evaluation.metrics.intervals import weighted_maps
from ssod_jax.evaluation.metrics.matching import match
from ssod_jax.evaluation.metrics.mistakes import Mistake, confusion, count_mistakes
from ssod_jax.evaluation.metrics.voc import curves, voc_metrics

IMAGES, CLASSES = 4, 2
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


@st.composite
def cases(draw, kinds=("difficult", "crowd")):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))

    def rows(count):
        corners, sides = 16 * random.integers(0, 2, (count, 2)), random.choice([16, 32, 64, 80, 96, 128], (count, 2))
        boxes = np.hstack([corners, corners + sides]).tolist()
        return zip(random.integers(IMAGES, size=count), random.integers(CLASSES, size=count), boxes, strict=True)

    marks = [(), (), (), *((kind,) for kind in kinds)]
    truth = truth_of(*[row + marks[random.integers(len(marks))] for row in rows(draw(st.integers(1, 20)))])
    found = found_of(*[(*row, random.integers(1, 9) / 8) for row in rows(draw(st.sampled_from([1, 5, 30, 120])))])
    return replace(truth, areas=truth.areas * random.choice([0.25, 1], len(truth))), found


def pycocotools_figures(truth, found):
    def records(table, **columns):
        columns |= {"image_id": table.images, "category_id": table.labels, "bbox": to_xywh(table.boxes)}
        return [{key: column[row].tolist() for key, column in columns.items()} for row in range(len(table))]

    objects = COCO()
    objects.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(IMAGES)],
        "categories": [{"id": label} for label in range(CLASSES)],
        "annotations": records(truth, id=np.arange(len(truth)) + 1, area=truth.areas, iscrowd=truth.ignored),
    }
    objects.createIndex()
    evaluation = COCOeval(objects, objects.loadRes(records(found, score=found.scores)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats


def voc_one_by_one(truth, found, label):
    """VOC's rule as it is stated: one detection at a time."""
    taken, outcomes = set(), []
    for row in sorted(np.flatnonzero(found.labels == label), key=lambda row: -found.scores[row]):
        overlaps = iou(found.boxes[row], truth.boxes) * (truth.images == found.images[row]) * (truth.labels == label)
        if overlaps.max() < 0.5:
            outcomes.append(False)
        elif not truth.ignored[overlaps.argmax()]:
            outcomes.append(overlaps.argmax() not in taken)
            taken.add(overlaps.argmax())
    objects = np.sum((truth.labels == label) & ~truth.ignored)
    points = [(hits / objects, hits / rank) for rank, hits in enumerate(np.cumsum(outcomes), 1)]

    def mean_precision(recalls):
        return np.mean([max((p for r, p in points if r >= least), default=0) for least in recalls])

    return mean_precision(np.arange(11) / 10), mean_precision(np.arange(1, objects + 1) / objects)


@quick
@given(cases())
def test_twelve_coco_figures_equal_pycocotools(case):
    ours = [-1 if value is None else value for value in coco_scores(*case).metrics.values()]
    assert ours == pytest.approx(pycocotools_figures(*case), abs=1e-9)


@quick
@given(cases(kinds=("difficult",)))
def test_voc_equals_the_rule_applied_one_detection_at_a_time(case):
    by_label = curves(match(*case))
    assert set(by_label) == set(case[0].labels[~case[0].ignored])
    for label, curve in by_label.items():
        assert (curve.voc07, curve.voc12) == pytest.approx(voc_one_by_one(*case, label), abs=1e-12)


@quick
@given(cases(), st.lists(st.integers(0, 3), min_size=IMAGES, max_size=IMAGES))
def test_a_weighted_resample_equals_scoring_copies_of_the_images(case, counts):
    truth, found = case
    found = replace(found, scores=found.scores + np.arange(len(found)) * 1e-6)

    def copied(table):
        rows = np.repeat(np.arange(len(table)), np.array(counts)[table.images])
        copy = np.arange(len(rows)) - np.searchsorted(rows, rows)
        return replace(table[rows], images=table.images[rows] + IMAGES * copy)

    expected = voc_metrics(curves(match(copied(truth), copied(found))))
    assert weighted_maps(match(truth, found), np.array([counts]))[0] == pytest.approx(list(expected.values()))


@quick
@given(cases())
def test_mistakes_and_confusion_account_for_every_detection_and_object(case):
    truth, found = case
    matches = match(truth, found).above(0.5)
    assert matches.hit.tolist() == match(truth, found.above(0.5)).hit.tolist()
    assert count_mistakes(matches, IMAGES)[:, : Mistake.MISSED].sum() == matches.false.sum()
    counts = confusion(matches, CLASSES)
    assert counts.trace() == matches.hit.sum()
    assert counts[:-1].sum() == np.sum(~truth.ignored)
    assert counts[:, :-1].sum() == matches.hit.sum() + matches.false.sum()
