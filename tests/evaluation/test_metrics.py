import numpy as np
import pytest
from score_cases import found_of, square, truth_of

from ssod_jax.evaluation.metrics.coco import to_xywh
from ssod_jax.evaluation.metrics.confusion import count_pixels, pixel_ious
from ssod_jax.evaluation.metrics.intervals import share_interval
from ssod_jax.evaluation.metrics.matching import BLOCK, match
from ssod_jax.evaluation.metrics.mistakes import Mistake, confusion, count_mistakes, group_recalls
from ssod_jax.evaluation.metrics.tables import DetectionTable, GroundTruth
from ssod_jax.evaluation.metrics.thresholds import best_threshold, threshold_metrics
from ssod_jax.evaluation.scores import DetectionMetrics, RecognitionMetrics
from ssod_jax.types import IGNORE, Example

MAIN = ("voc07_map", "voc12_map", "coco_ap50")


def sheet(truth, found, images=1, **rules):
    return DetectionMetrics(truth, found, ("a", "b", "c"), images, **rules)


def main_figures(truth, found):
    return [sheet(truth, found).figures[key] for key in MAIN]


def ranked(pattern, objects=None):
    """Matches for detections that hit (h) or miss (m), with scores 0.9, 0.8, ..."""
    truth = truth_of(*[(0, 0, square(place)) for place in range(objects or pattern.count("h"))])
    places = [pattern[:rank].count("h") if mark == "h" else 99 for rank, mark in enumerate(pattern)]
    return match(truth, found_of(*[(0, 0, square(place), 0.9 - rank / 10) for rank, place in enumerate(places)]))


def test_hit_miss_hit_under_each_protocol():
    matches = ranked("hmh")
    assert main_figures(matches.truth, matches.found) == pytest.approx([0.8485, 0.8333, 0.8350], abs=5e-5)


def test_overlap_is_that_of_vocs_inclusive_pixels():
    truth, found = truth_of((0, 0, [0, 0, 10, 10])), found_of((0, 0, [0, 0, 9, 6], 1))
    assert match(truth, found, 0.54).hit.all()
    assert not match(truth, found, 0.541).hit.any()


@pytest.mark.parametrize(("kind", "box"), [("difficult", square(1)), ("crowd", square(1, side=3))])
def test_detections_on_ignored_objects_are_neither_hits_nor_false(kind, box):
    truth = truth_of((0, 0, square(0)), (0, 0, square(1), kind))
    found = found_of((0, 0, box, 0.9), (0, 0, box, 0.8), (0, 0, square(0), 0.5))
    assert main_figures(truth, found) == pytest.approx([1, 1, 1])
    assert threshold_metrics(match(truth, found), 0) == {"precision": 1, "recall": 1, "false_share": 0, "f1": 1}


def test_no_detections_score_zero_and_a_class_without_truth_is_left_out():
    truth = truth_of((0, 0, square(0)), (0, 2, square(2), "difficult"))
    assert main_figures(truth, found_of()) == [0, 0, 0]
    found = found_of((0, 1, square(1), 0.9), (0, 0, square(0), 0.5))
    assert main_figures(truth, found) == pytest.approx([1, 1, 1])
    assert sheet(truth, found).by_class["coco_ap"] == {"a": pytest.approx(1)}
    assert sheet(truth, found).figures["coco_ap_large"] is None


def test_the_limit_is_named_in_the_figure_and_can_be_raised():
    truth = truth_of(*[(0, 0, square(place)) for place in range(150)])
    found = found_of(*[(0, 0, square(place), 0.5) for place in range(150)])
    assert sheet(truth, found).figures["coco_ar100"] == pytest.approx(100 / 150)
    raised = sheet(truth, found, limit=300).figures
    assert [raised["coco_ar300"], raised["coco_ap"]] == pytest.approx([1, 1])


def test_rows_beyond_the_first_block_are_matched_too():
    truth = truth_of(*[(image, 0, square(image % 3)) for image in range(BLOCK + 5)])
    assert match(truth, DetectionTable(truth.images, truth.labels, truth.boxes, np.ones(len(truth)))).hit.all()


def test_objects_of_other_sizes_are_ignored_but_stray_detections_of_any_size_are_false():
    boxes, zeros = np.array([square(0, 10), square(2, 30), square(9, 90)], np.float32), np.zeros(3, int)
    truth = GroundTruth.of([Example("a", None, 300, 99, boxes, zeros, zeros > 0, zeros > 0)], object_sizes=(30, 85))
    found = found_of(*[(0, 0, box, 0.9) for box in [*boxes, square(7, 5)]])
    figures = threshold_metrics(match(truth, found), 0.5)
    assert (figures["recall"], figures["false_share"]) == (1, 0.5)


def test_float32_labels_reach_the_coco_scorer_as_they_were_written():
    zero = np.zeros(1, int)
    for left in np.arange(100, 101, 0.07).round(2):
        example = Example(
            "a", None, 999, 99, np.float32([[left, 0, round(left + 40, 2), 10]]), zero, zero > 0, zero > 0
        )
        assert to_xywh(GroundTruth.of([example]).boxes).tolist() == [[left, 0, 40, 10]]


def test_outline_areas_take_the_place_of_box_areas_where_given():
    box, zero = np.array([square(0)], np.float32), np.zeros(1, int)
    examples = [Example("a", None, 9, 9, box, zero, zero > 0, zero > 0, areas) for areas in (None, np.array([7.0]))]
    assert GroundTruth.of(examples).areas.tolist() == [100, 7]


@pytest.mark.parametrize(
    ("pattern", "false_share", "expected"),
    [("hhmhmmm", None, 0.55), ("hhmhhmh", 0.4, 0.45), ("hhmhhmh", 0.45, 0.3), ("hhhmh", 0.03, 0.65), ("hh", 0, 0.8)],
)
def test_threshold_is_best_f1_or_the_lowest_within_the_false_share(pattern, false_share, expected):
    assert best_threshold(ranked(pattern), false_share) == pytest.approx(expected)


def test_threshold_cannot_part_equal_scores_and_needs_a_hit():
    truth = truth_of((0, 0, square(0)), (0, 0, square(1)))
    found = found_of((0, 0, square(0), 0.9), (0, 0, square(1), 0.5), (0, 0, square(2), 0.5))
    assert best_threshold(match(truth, found), 0.0) == pytest.approx(0.5)
    assert best_threshold(ranked("mm", objects=1)) is None


def test_each_mistake_is_told_apart_and_counted_once():
    truth = truth_of(*[(0, 0, square(place)) for place in range(3)], (1, 0, square(0)))
    boxes = [(0, square(0)), (0, square(0)), (1, square(1)), (0, square(2, side=5)), (2, square(7))]
    matches = match(truth, found_of(*[(0, label, box, 0.9) for label, box in boxes]))
    counts = count_mistakes(matches, images=2)
    assert counts.tolist() == [[1, 1, 1, 1, 0], [0, 0, 0, 0, 1]]
    assert counts[1, Mistake.MISSED] == 1
    assert confusion(matches, 3).tolist() == [[1, 1, 0, 2], [0, 0, 0, 0], [0, 0, 0, 0], [2, 0, 1, 0]]


def test_recall_by_size_and_overlap():
    truth = truth_of((0, 0, square(0)), (1, 0, square(0, 100)), (1, 1, square(0, 120)), (2, 0, square(0), "difficult"))
    recalls = group_recalls(match(truth, found_of((1, 0, square(0, 100), 0.9))))
    assert recalls == {"small": 0, "medium": None, "large": 0.5, "overlapping": 0.5, "apart": 0}


def test_intervals_hold_the_score_and_narrow_with_more_images():
    widths = []
    for images in (40, 640):
        truth = truth_of(*[(image, 0, square(0)) for image in range(images)])
        scored = sheet(truth, found_of(*[(image, 0, square(0), 0.5) for image in range(0, images, 2)]), images)
        low, high = scored.intervals["voc12_map"]
        assert low < scored.figures["voc12_map"] == 0.5 < high
        widths.append(high - low)
    # Here AP is the share of images found, whose interval is known.
    assert widths == pytest.approx([2 * 1.96 * (0.25 / images) ** 0.5 for images in (40, 640)], rel=0.15)
    assert share_interval(1.0, 100) == pytest.approx((0.963, 1), abs=1e-3)


def test_mask_iou_pools_pixels_and_skips_unknown_ones():
    true, predicted = np.uint8([[0, 1, 1, IGNORE]]), np.uint8([[0, 1, 0, 1]])
    ious = pixel_ious(count_pixels(true, predicted, 2) + count_pixels(true, np.uint8([[0, 1, 1, 2]]), 2))
    np.testing.assert_allclose(ious, [2 / 3, 3 / 4, np.nan])


def test_accuracy_takes_the_best_answer_and_counts_none_as_wrong():
    truth = truth_of((0, 0, square(0)), (1, 1, square(0)), (2, 1, square(0)))
    found = found_of((0, 1, square(0), 0.2), (0, 0, square(0), 0.7), (1, 1, square(0), 0.6))
    scored = RecognitionMetrics(truth, found, ("a", "b", "c"), 3)
    assert scored.figures == {"accuracy": pytest.approx(2 / 3)}
    assert scored.by_class == {"accuracy": {"a": 1, "b": 0.5}}
