"""Joining the hosts of a job, and laying arrays over their devices."""

import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ssod_jax.errors import UserError
from ssod_jax.types import Batch

JOB_VARIABLES = ("JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID")


def join_hosts() -> None:
    """Connects to the other processes of a job, if the environment names any."""
    if jax.distributed.is_initialized():
        return
    if "JAX_NUM_PROCESSES" in os.environ:
        address, count, index = (os.environ.get(name, "") for name in JOB_VARIABLES)
        if not (":" in address and count.isdecimal() and index.isdecimal() and int(index) < int(count)):
            raise UserError("A job needs {}=HOST:PORT, {}=N and a {} from 0 to N-1.".format(*JOB_VARIABLES))
        # Left to itself, JAX listens on every interface, and asks cloud metadata servers about the job.
        listen = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address)
        jax.distributed.initialize(
            address, int(count), int(index), cluster_detection_method="deactivate", coordinator_bind_address=listen
        )
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        jax.distributed.initialize(cluster_detection_method="slurm")


def is_leader() -> bool:
    """Whether this process writes the run's files."""
    return jax.process_index() == 0


def from_all_hosts(value: Any) -> Any:
    """Every host's arrays, stacked along a new first axis."""
    if jax.process_count() == 1:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], value)
    return multihost_utils.process_allgather(jax.tree.map(np.asarray, value))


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

    def shard(self, batch: Batch) -> Batch:
        """Takes this host's rows."""
        return {key: jax.make_array_from_process_local_data(self.by_row, rows) for key, rows in batch.items()}
