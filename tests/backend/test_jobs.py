"""How a job's environment becomes JAX's arguments, and that a signal to one host stops all."""

import os
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import psutil
import pytest
from tiny import tiny_flags

from ssod_jax.backend import devices
from ssod_jax.io.overlap import cpu_quota

NAMED = {"JAX_NUM_PROCESSES": "2", "JAX_PROCESS_ID": "0", "JAX_COORDINATOR_ADDRESS": "node0:12"}
SLURM = {"SLURM_JOB_ID": "7", "SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NUM_NODES": "2"}


@pytest.mark.parametrize(
    ("environment", "own_address", "argument", "value"),
    [
        (NAMED, "192.0.2.1", "coordinator_bind_address", "node0:12"),
        (NAMED, "127.0.1.1", "coordinator_bind_address", "[::]:12"),
        (NAMED | {"JAX_COORDINATOR_ADDRESS": "localhost:12"}, "127.0.0.1", "coordinator_bind_address", "localhost:12"),
        (NAMED | {"JAX_COORDINATOR_BIND_ADDRESS": "eth:12"}, "127.0.1.1", "coordinator_bind_address", "eth:12"),
        (SLURM | {"SLURM_STEP_NUM_NODES": "1"}, "", "coordinator_bind_address", "127.0.0.1:61447"),
        (SLURM | {"CUDA_VISIBLE_DEVICES": "0,1"}, "", "local_device_ids", None),
        (SLURM | {"CUDA_VISIBLE_DEVICES": "1"}, "", "local_device_ids", [0]),
        (SLURM | {"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "2"}, "", "local_device_ids", [0, 1]),
        (SLURM | {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_STEP_NUM_TASKS": "2"}, "", "local_device_ids", [0, 1]),
    ],
)
def test_where_it_listens_and_which_cards_it_takes(monkeypatch, environment, own_address, argument, value):
    arguments = {}
    monkeypatch.setattr(jax.distributed, "initialize", arguments.update)
    monkeypatch.setattr(socket, "gethostbyname", lambda _: own_address)
    monkeypatch.setattr(os, "environ", environment)
    devices.join_hosts()
    assert arguments and arguments.get(argument) == value


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_cpu_quota_is_read(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    for name, text in [("proc/self/cgroup", groups), *((f"sys/fs/cgroup/{name}", files[name]) for name in files)]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == cores


def test_hosts_pad_a_ragged_batch_alike(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(devices, "from_all_hosts", lambda lengths: np.stack([lengths, [3, 3]]))
    batch = {"boxes": np.ones((1, 2, 4), np.float32), "labels": np.ones((1, 2), np.int32)}
    batch = devices.Layout(jax.devices()[:1]).shard(batch, ragged=True)
    assert batch["labels"].tolist() == [[1, 1, -1]] and batch["boxes"][0, :, 0].tolist() == [1, 1, 0]


def test_a_signal_to_one_host_during_start_up_stops_both(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        job = {"JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{probe.getsockname()[1]}", "JAX_NUM_PROCESSES": "2"}
    # A busy machine may take longer than the usual grace to start the second host.
    script = "import ssod_jax.cli as c, ssod_jax.process as p; p.STARTING_GRACE_SECONDS = 300; exit(c.main())"
    command = [sys.executable, "-c", script, "train", f"--workdir={tmp_path}", *tiny_flags()]
    environment = os.environ | job | {"JAX_PLATFORMS": "cpu"}
    hosts = [psutil.Popen(command, env=environment | {"JAX_PROCESS_ID": "0"})]
    try:
        while hosts[0].poll() is None and not hosts[0].net_connections():
            time.sleep(0.05)
        hosts[0].terminate()
        hosts.append(subprocess.Popen(command, env=environment | {"JAX_PROCESS_ID": "1"}))
        assert [host.wait(300) for host in hosts] == [130, 130] and not list(tmp_path.iterdir())
    finally:
        for host in hosts:
            if host.poll() is None:
                host.kill()
