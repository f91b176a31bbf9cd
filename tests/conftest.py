import signal

import pytest
from tiny import tiny_config

import ssod_jax
from ssod_jax.registry import REGISTRIES

ssod_jax.configure_process()
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts a background job with it ignored.


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """A tiny SSOD that finds some of the objects in generated scenes. Tests must not change its folder."""
    config = tiny_config({"data.source": "scenes:64", "train.steps": 300, "train.log_every": 20})
    return ssod_jax.train(config, tmp_path_factory.mktemp("trained") / "run")


@pytest.fixture(scope="module", autouse=True)
def own_registries():
    """The parts that one file of tests registers are gone for the next."""
    with pytest.MonkeyPatch.context() as patch:
        for registry in REGISTRIES:
            patch.setattr(registry, "_factories", dict(registry.factories))
        yield
