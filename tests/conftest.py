import fcntl
import os
import signal

import pytest
from tiny import tiny_config

import ssod_jax
from ssod_jax.registry import REGISTRIES

# Tiny networks take far longer to compile than to run.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"
os.environ["HF_HUB_ETAG_TIMEOUT"] = "3600"  # The Hub's client overflows on a limit of weeks.
ssod_jax.configure_process()
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts a background job with it ignored.


SLOWEST = ("test_manual", "test_families", "test_devices", "test_resume", "test_sweep_command", "test_examples")


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that the workers end together."""
    items.sort(key=lambda item: SLOWEST.index(item.path.stem) if item.path.stem in SLOWEST else len(SLOWEST))


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory, worker_id):
    """A tiny SSOD that finds some of the objects in generated scenes. Tests must not change its folder."""
    config = tiny_config({"data.source": "scenes:64", "train.steps": 300, "train.log_every": 20})
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent
    with (shared / "trained.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The first worker trains it, and the others find it finished.
        return ssod_jax.train(config, shared / "trained" / "run")


@pytest.fixture(scope="module", autouse=True)
def own_registries():
    """The parts that one file of tests registers are gone for the next."""
    with pytest.MonkeyPatch.context() as patch:
        for registry in REGISTRIES:
            patch.setattr(registry, "_factories", dict(registry.factories))
        yield
