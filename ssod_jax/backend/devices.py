"""Joining the hosts of a job, and laying arrays over their devices."""

import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from threading import Event
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ssod_jax.boxes import padded
from ssod_jax.errors import Stopped, UserError
from ssod_jax.process import in_job
from ssod_jax.types import Batch

JOB_VARIABLES = ("JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID")
HEARTBEAT_SECONDS = 30
"""How long the others outlive a host that has died."""
SLURM_PORTS = range(61440, 65536)


def join_hosts() -> None:
    """Connects to the other processes of a job, if the environment names any."""
    if jax.distributed.is_initialized() or not in_job():
        return
    job = _named_job() if "JAX_NUM_PROCESSES" in os.environ else _slurm_job()
    if bind_address := os.environ.get("JAX_COORDINATOR_BIND_ADDRESS"):
        job["coordinator_bind_address"] = bind_address
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM for itself.
    jax.distributed.initialize(**job, heartbeat_timeout_seconds=HEARTBEAT_SECONDS)


def _named_job() -> dict[str, Any]:
    """Left to itself, JAX listens on every interface, and asks cloud metadata servers about the job."""
    address, count, index = (os.environ.get(name, "") for name in JOB_VARIABLES)
    if not (":" in address and count.isdecimal() and index.isdecimal() and int(index) < int(count)):
        raise UserError("A job needs {}=HOST:PORT, {}=N and a {} from 0 to N-1.".format(*JOB_VARIABLES))
    host, _, port = address.rpartition(":")
    listen = address
    with suppress(OSError):
        # Debian and others map a machine's own name to loopback, where no other machine could connect.
        if host != "localhost" and host != (number := socket.gethostbyname(host)) and number.startswith("127."):
            listen = f"[::]:{port}"
    job = {"coordinator_address": address, "num_processes": int(count), "process_id": int(index)}
    return job | {"cluster_detection_method": "deactivate", "coordinator_bind_address": listen}


def _slurm_job() -> dict[str, Any]:
    job: dict[str, Any] = {"cluster_detection_method": "slurm"}
    nodes = os.environ.get("SLURM_STEP_NUM_NODES")
    if nodes == "1" and "JAX_COORDINATOR_ADDRESS" not in os.environ:  # Then no other machine needs to connect.
        port = os.environ.get("JAX_COORDINATOR_PORT") or SLURM_PORTS[int(os.environ["SLURM_JOB_ID"]) % len(SLURM_PORTS)]
        job["coordinator_address"] = job["coordinator_bind_address"] = f"127.0.0.1:{port}"
    # JAX takes the one card numbered SLURM_LOCALID, which is wrong where a task sees only cards of its own.
    cards = [card for card in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if card]
    own = len(cards) == 1 or "SLURM_GPUS_PER_TASK" in os.environ or nodes == os.environ["SLURM_STEP_NUM_TASKS"]
    if cards and own and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        job["local_device_ids"] = list(range(len(cards)))
    return job


def is_leader() -> bool:
    """Whether this process writes the run's files."""
    return jax.process_index() == 0


def from_all_hosts(value: Any) -> Any:
    """Every host's arrays, stacked along a new first axis."""
    if jax.process_count() == 1:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], value)
    return multihost_utils.process_allgather(jax.tree.map(np.asarray, value))


def stop_together(stop: Event, message: str = "") -> None:
    """Every host raises `Stopped` if any has been asked to."""
    if from_all_hosts(stop.is_set()).any():
        raise Stopped(message)


class Layout:
    """Data parallelism: each device holds all the weights and its share of a batch's rows."""

    def __init__(self, devices: Sequence[jax.Device]) -> None:
        mesh = Mesh(np.array(devices), ("data",))
        self.size = len(devices)
        self.everywhere = NamedSharding(mesh, PartitionSpec())
        self.by_row = NamedSharding(mesh, PartitionSpec("data"))

    def replicate(self, tree: Any) -> Any:
        """Takes arrays that every host has whole, whichever devices they are on."""

        def place(leaf: Any) -> jax.Array:
            if isinstance(leaf, jax.Array) and leaf.sharding.is_equivalent_to(self.everywhere, leaf.ndim):
                return leaf
            return jax.make_array_from_process_local_data(self.everywhere, np.asarray(leaf), np.shape(leaf))

        return jax.tree.map(place, tree)

    def shard(self, batch: Batch, ragged: bool = False) -> Batch:
        """Takes this host's rows. If they are `ragged`, it first pads them as far as any other host has."""
        if ragged and jax.process_count() > 1:
            keys = sorted(key for key in batch if batch[key].ndim > 1)
            lengths = from_all_hosts(np.array([batch[key].shape[1] for key in keys])).max(axis=0)
            batch = batch | {key: padded(batch[key], length, axis=1) for key, length in zip(keys, lengths, strict=True)}
        return {key: jax.make_array_from_process_local_data(self.by_row, rows) for key, rows in batch.items()}
