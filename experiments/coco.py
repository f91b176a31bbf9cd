"""The SSOD paper's COCO setting: train on COCO 2014 train, and report COCO's twelve figures on its val."""

from collections.abc import Iterator
from pathlib import Path

from ml_collections import ConfigDict

from ssod_jax.config.overrides import load_config
from ssod_jax.sweeps import Report

# The paper gives its COCO results only as a chart, so there is nothing to quote.
REPORT = Report(split="val", metric="coco_ap", fps=True, names={"SSOD": {}})


def get_config() -> ConfigDict:
    return load_config(Path(__file__).parents[1] / "configs" / "coco2014.py")


def sweep() -> Iterator[dict]:
    yield {"seed": 0}  # Yield more seeds and repeat the command to add them.
