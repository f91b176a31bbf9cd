"""One device, four devices and two hosts train alike, score each image once and open each other's checkpoints."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from tiny import tiny_config

from ssod_jax import UserError, train
from ssod_jax.backend import devices
from ssod_jax.config.overrides import load_module
from ssod_jax.runs.run import Run
from ssod_jax.training import validation

SETTINGS = {"data.source": "scenes:25", "train.steps": 4, "train.log_every": 1, "optimizer.learning_rate": 1e-4}
# Each layout compiles it, so it is the least network that has BatchNorm and both kinds of loss.
SETTINGS |= {"model.head": "aligned", "model.attention": "none", "model.backbone": "plain"}
SETTINGS |= {"backbone.plain.widths": (8, 8), "backbone.plain.depth": 1}


def weight_sum(folder):
    return float(sum(np.asarray(array).sum(dtype=float) for array in jax.tree.leaves(Run.open(folder).variables())))


def observe(folder, trained, *others):
    """Trains in `folder`, detects with the run `trained`, and opens the runs `others`."""
    load_module(Path(__file__).parents[2] / "examples/plain_backbone.py")
    run = train(tiny_config(SETTINGS), folder)
    val, predictor, seen = run.training_splits()[1], Run.open(trained).predictor(), []
    stream = predictor.stream
    predictor.stream = lambda images, **options: stream((seen.append(one.name) or one for one in images), **options)
    found = [one.above(0.1) for one in validation.detect_on_all_hosts(predictor, val)]
    return {
        "devices": jax.device_count(),
        "losses": [row.get("train/loss") or row["val/loss"] for row in run.metrics()],
        "seen": seen,
        "found": [np.column_stack([one.boxes / 100, one.scores, one.labels]).tolist() for one in found],
        "sums": [weight_sum(path) for path in (folder, *others)],
    }


def observe_in_processes(environments, *folders):
    command, tests = [sys.executable, __file__, *map(str, folders)], Path(__file__).parents[1]
    shared = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": f"{tests}{os.pathsep}{tests.parent}"}
    processes = [subprocess.Popen(command, env=shared | own, stdout=subprocess.PIPE) for own in environments]
    try:
        return [json.loads(process.communicate(timeout=300)[0].splitlines()[-1]) for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_layouts_agree(trained_run, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        job = {"JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{probe.getsockname()[1]}", "JAX_NUM_PROCESSES": "2"}
    one = observe(tmp_path / "one", trained_run.path)
    (four,) = observe_in_processes([{"JAX_NUM_CPU_DEVICES": "4"}], tmp_path / "four", trained_run.path)
    ranks = [job | {"JAX_PROCESS_ID": rank} for rank in "01"]
    hosts = observe_in_processes(ranks, tmp_path / "hosts", trained_run.path, tmp_path / "four")

    assert [other["devices"] for other in (four, *hosts)] == [4, 2, 2] and len(one["losses"]) == 6
    assert len(set(one["seen"])) == 5 and any(one["found"])
    assert sorted(one["seen"]) == sorted(four["seen"]) == sorted(hosts[0]["seen"] + hosts[1]["seen"])
    for other in four, *hosts:
        assert other["losses"] == pytest.approx(one["losses"], rel=1e-4)
        for found, expected in zip(other["found"], one["found"], strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4)

    shutil.move(tmp_path / "four", tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ssod_jax.runs.run.open_dataset", None)
    monkeypatch.setattr(socket.socket, "connect", None)
    assert [weight_sum("hosts"), weight_sum("moved")] == hosts[0]["sums"] == hosts[1]["sums"]
    assert weight_sum("moved") == four["sums"][0]


@pytest.mark.parametrize("rank", [None, "x", "2"])
def test_a_job_described_in_part_is_refused(monkeypatch, rank):
    monkeypatch.setattr(jax.distributed, "initialize", None)
    monkeypatch.setenv("JAX_COORDINATOR_ADDRESS", "127.0.0.1:1")
    monkeypatch.setenv("JAX_NUM_PROCESSES", "2")
    if rank:
        monkeypatch.setenv("JAX_PROCESS_ID", rank)
    with pytest.raises(UserError, match="JAX_PROCESS_ID"):
        devices.join_hosts()


if __name__ == "__main__":
    print(json.dumps(observe(*sys.argv[1:])))
