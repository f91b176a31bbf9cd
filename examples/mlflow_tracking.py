"""A callback that sends a run's settings, curves and sample predictions to MLflow.

pip install mlflow
ssod train --config=examples/mlflow_tracking.py --workdir=runs/tracked --config.callback.mlflow.experiment=cells

MLFLOW_TRACKING_URI names a server. Without it, MLflow keeps its records in the working folder.
"""

import os
from dataclasses import dataclass

from ml_collections import ConfigDict

from ssod_jax import Run, preset
from ssod_jax.parts import CALLBACKS, Callback, Validated, flatten

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
import mlflow


@CALLBACKS.register("mlflow")
@dataclass
class Mlflow(Callback):
    experiment: str = "ssod"

    def on_start(self, run: Run, step: int) -> None:
        """A resumed run adds to the record that it began."""
        mlflow.set_experiment(self.experiment)
        id_file = run.path / "mlflow_run_id"
        if step and id_file.exists():
            mlflow.start_run(id_file.read_text())
        else:
            id_file.write_text(mlflow.start_run(run_name=run.path.name).info.run_id)
            mlflow.log_params(flatten(run.config))

    def on_log(self, row: dict[str, float]) -> None:
        mlflow.log_metrics({name: value for name, value in row.items() if name != "step"}, step=int(row["step"]))

    def on_validation(self, result: Validated) -> None:
        mlflow.log_dict(result.class_scores, f"step{result.step}/by_class.json")
        for number, picture in enumerate(result.pictures(2)):
            mlflow.log_image(picture, f"step{result.step}/{number}.jpg")

    def on_end(self, run: Run) -> None:
        mlflow.end_run("FINISHED" if run.finished else "KILLED")


def get_config() -> ConfigDict:
    config = preset("ssod_small")
    config.train.callbacks = ("mlflow",)
    return config
