"""The SSOD paper's COCO setting: train on COCO 2014 train, and report COCO's twelve figures on its val."""

from collections.abc import Iterator

from ml_collections import ConfigDict

from ssod_jax import preset
from ssod_jax.sweeps import Report

# The paper gives its COCO results only as a chart, so there is nothing to quote.
REPORT = Report(split="val", metric="coco_ap", fps=True, names={"SSOD": {}})


def get_config() -> ConfigDict:
    config = preset("ssod_paper")
    config.data.update(source="tfds:coco/2014", val_split="holdout")
    config.predict.metric = "coco_ap"
    return config


def sweep() -> Iterator[dict]:
    yield {"seed": 0}  # Yield more seeds and repeat the command to add them.
