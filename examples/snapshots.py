"""A callback: after each validation, it saves a few pictures of what was found in RUN/snapshots.

ssod train --config=examples/snapshots.py --workdir=runs/snapshots --config.callback.snapshots.count=8
"""

from dataclasses import dataclass

import PIL.Image
from ml_collections import ConfigDict

from ssod_jax import Run, preset
from ssod_jax.parts import CALLBACKS, Callback, Validated


@CALLBACKS.register("snapshots")
@dataclass
class Snapshots(Callback):
    count: int = 2

    def on_start(self, run: Run, step: int) -> None:
        self.folder = run.path / "snapshots"
        self.folder.mkdir(exist_ok=True)

    def on_validation(self, result: Validated) -> None:
        """Named by step, so that a resumed run replaces those of the steps that it repeats."""
        for number, picture in enumerate(result.pictures(self.count)):
            PIL.Image.fromarray(picture).save(self.folder / f"step{result.step}_{number}.jpg")


def get_config() -> ConfigDict:
    config = preset("ssod_small")
    config.train.callbacks = ("snapshots",)
    return config
