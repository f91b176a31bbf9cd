"""What each metric is called, and the protocol behind it."""

from collections.abc import Sequence

NAMES = {
    "voc07_map": ("VOC07 mAP", "IoU 0.5, 11 points"),
    "voc12_map": ("VOC12 mAP", "IoU 0.5, all points"),
    "coco_ap": ("COCO AP", "IoU 0.5 to 0.95, 101 points"),
    "coco_ap50": ("COCO AP50", "IoU 0.5, 101 points"),
    "coco_ap75": ("COCO AP75", "IoU 0.75, 101 points"),
    "coco_ap_small": ("COCO AP small", "area under 32²"),
    "coco_ap_medium": ("COCO AP medium", "area from 32² to 96²"),
    "coco_ap_large": ("COCO AP large", "area over 96²"),
    "coco_ar_small": ("COCO AR small", "area under 32²"),
    "coco_ar_medium": ("COCO AR medium", "area from 32² to 96²"),
    "coco_ar_large": ("COCO AR large", "area over 96²"),
    "precision": ("Precision", "IoU 0.5, at the threshold"),
    "recall": ("Recall", "IoU 0.5, at the threshold"),
    "false_share": ("False share", "of the detections at the threshold"),
    "f1": ("F1", "IoU 0.5, at the threshold"),
    "miou": ("Mask mIoU", "true masks, background included"),
    "accuracy": ("Accuracy", "top class"),
}
LOSS = "loss"
LOWER_IS_BETTER = ("false_share", LOSS)


def direction(key: str) -> int:
    """1 if more of this metric is better, and -1 if less is."""
    return -1 if key in LOWER_IS_BETTER else 1


def _entry(key: str) -> tuple[str, str]:
    if (limit := key.removeprefix("coco_ar")).isdigit():
        return f"COCO AR{limit}", f"at most {limit} per class and image"
    return NAMES.get(key, (key.replace("_", " ").capitalize(), ""))


def metric_name(key: str) -> str:
    return _entry(key)[0]


def protocol(key: str) -> str:
    return _entry(key)[1]


def percent(fraction: float | None, digits: int = 2) -> str:
    return "–" if fraction is None else f"{100 * fraction:.{digits}f}"


def listed(names: Sequence[object], most: int = 8) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest


def class_metric_name(key: str) -> str:
    """One class's score is not a mean."""
    return metric_name(key).replace("mAP", "AP").replace("mIoU", "IoU")
