"""The SSOD paper's Tables 4 and 5: do joint segmentation and attention help, and what do they cost in speed?"""

from collections.abc import Iterator
from pathlib import Path

from ml_collections import ConfigDict

from ssod_jax.config.overrides import load_config
from ssod_jax.sweeps import Report, by_method

VARIANTS = {
    "SSOD-att-seg": {"model.attention": "none", "model.segmentation": "none"},
    "SSOD-att": {"model.attention": "none", "model.segmentation": "joint"},
    "SSOD": {"model.attention": "spatial", "model.segmentation": "joint"},
}
PUBLISHED = {
    "aeroplane": (88.4, 90.1, 84.3),
    "bicycle": (83.1, 82.7, 87.8),
    "bird": (75.5, 85.2, 79.4),
    "boat": (62.5, 74.0, 73.2),
    "bottle": (46.9, 48.3, 54.5),
    "bus": (82.5, 90.4, 84.3),
    "car": (79.3, 75.2, 86.1),
    "cat": (92.4, 87.9, 87.1),
    "chair": (59.2, 51.5, 60.8),
    "cow": (81.3, 81.4, 85.0),
    "diningtable": (65.9, 75.8, 80.2),
    "dog": (90.1, 87.3, 86.6),
    "horse": (84.5, 82.8, 88.1),
    "motorbike": (86.8, 92.0, 84.5),
    "person": (82.5, 84.2, 79.8),
    "pottedplant": (51.5, 58.0, 56.2),
    "sheep": (80.9, 83.2, 81.1),
    "sofa": (75.7, 71.1, 80.8),
    "train": (85.8, 88.2, 87.5),
    "tvmonitor": (72.1, 84.9, 80.6),
    "mean": (76.4, 78.7, 79.4),
    "fps": (25, 24, 24),
}
REPORT = Report(
    split="val",
    fps=True,
    names=VARIANTS,
    quoted=by_method(VARIANTS, PUBLISHED),
    quoted_from="Qiang et al. 2020, Tables 4 and 5: VOC2012 val, one run each, fps on a GTX 1080 Ti.",
)


def get_config() -> ConfigDict:
    return load_config(Path(__file__).parents[1] / "configs" / "voc2012.py")


def sweep() -> Iterator[dict]:
    for seed in range(5):  # Outermost, so that a sweep cut short still has whole pairs.
        for variant in VARIANTS.values():
            yield variant | {"seed": seed}
