import signal
from pathlib import Path

import pytest
from tiny import tiny_config

import ssod_jax
from ssod_jax.config.overrides import config_of, load_module
from ssod_jax.training.callbacks import Display

EXAMPLE = Path(__file__).parents[2] / "examples" / "mlflow_tracking.py"


def test_a_stopped_and_resumed_run_is_one_record(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setattr(Display, "on_step", lambda _, step, steps: step == 2 and signal.raise_signal(signal.SIGTERM))
    example = load_module(EXAMPLE)
    config = tiny_config({"train.callbacks": config_of(example, EXAMPLE).train.callbacks, "train.steps": 4})
    with pytest.raises(KeyboardInterrupt):
        ssod_jax.train(config, "run")
    run, client = ssod_jax.train(config, "run"), example.mlflow.MlflowClient()

    (record,) = client.search_runs([client.get_experiment_by_name("ssod").experiment_id])
    assert (record.info.status, record.data.params["model.backbone"]) == ("FINISHED", "resnet10")
    losses = [(row["step"], row["train/loss"]) for row in run.metrics() if "train/loss" in row]
    assert (
        sorted((one.step, one.value) for one in client.get_metric_history(record.info.run_id, "train/loss")) == losses
    )
    assert "step4/0.jpg" in [file.path for file in client.list_artifacts(record.info.run_id, "step4")]
