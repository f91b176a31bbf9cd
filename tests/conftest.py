import pytest
from tiny import tiny_config

import ssod_jax

ssod_jax.configure_process()


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """A tiny SSOD that finds some of the objects in generated scenes. Tests must not change its folder."""
    config = tiny_config({"data.source": "scenes:64", "train.steps": 300, "train.log_every": 20})
    return ssod_jax.train(config, tmp_path_factory.mktemp("trained") / "run")
