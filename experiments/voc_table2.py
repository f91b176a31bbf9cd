"""The SSOD paper's Table 2: AP by class on VOC2012 val, after training on VOC2012 train."""

from collections.abc import Iterator
from pathlib import Path

from ml_collections import ConfigDict

from ssod_jax.config.overrides import load_config
from ssod_jax.sweeps import Report, by_method

METHODS = ("Faster R-CNN", "SSD", "Mask R-CNN", "SSOD")
PUBLISHED = {
    "aeroplane": (84.9, 85.6, 86.5, 84.3),
    "bicycle": (79.8, 80.1, 83.9, 87.8),
    "bird": (74.3, 70.5, 77.6, 79.4),
    "boat": (53.9, 57.6, 58.8, 73.2),
    "bottle": (49.8, 46.2, 63.7, 54.5),
    "bus": (77.5, 79.4, 80.4, 84.3),
    "car": (75.9, 76.1, 78.2, 86.1),
    "cat": (88.5, 89.2, 87.6, 87.1),
    "chair": (45.6, 53.0, 56.0, 60.8),
    "cow": (77.1, 77.0, 80.1, 85.0),
    "diningtable": (55.3, 60.8, 63.2, 80.2),
    "dog": (86.9, 87.0, 88.0, 86.6),
    "horse": (81.7, 83.1, 84.4, 88.1),
    "motorbike": (80.9, 82.3, 85.7, 84.5),
    "person": (79.6, 79.4, 79.9, 79.8),
    "pottedplant": (40.1, 45.9, 46.3, 56.2),
    "sheep": (72.6, 75.9, 74.4, 81.1),
    "sofa": (60.9, 69.5, 66.8, 80.8),
    "train": (81.2, 81.9, 81.3, 87.5),
    "tvmonitor": (61.5, 67.5, 75.0, 80.6),
    "mean": (70.4, 72.4, 74.9, 79.4),
    "fps": (5, 46, 5, 24),
}
REPORT = Report(
    split="val",
    fps=True,
    names={"SSOD": {}},
    quoted=by_method(METHODS, PUBLISHED),
    quoted_from="Qiang et al. 2020, Tables 2 and 3: VOC2012 val, one run each, fps on a GTX 1080 Ti. Its Faster R-CNN "
    "and SSD figures equal the SSD paper's, which come from more training data and another test set.",
)


def get_config() -> ConfigDict:
    return load_config(Path(__file__).parents[1] / "configs" / "voc2012.py")


def sweep() -> Iterator[dict]:
    for seed in range(3):
        yield {"seed": seed}
