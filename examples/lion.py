"""An Optax optimizer: Lion (Chen et al., 2023).

ssod train --config=examples/lion.py --workdir=runs/lion --config.optimizer.lion.b2=0.98
"""

import optax
from ml_collections import ConfigDict

from ssod_jax import preset
from ssod_jax.parts import OPTIMIZERS

OPTIMIZERS.register("lion")(optax.lion)


def get_config() -> ConfigDict:
    config = preset("ssod_small")
    config.optimizer.name = "lion"
    # Each of Lion's updates is as large as the rate, so it wants a lower one than Adam, and more decay to match.
    config.optimizer.learning_rate /= 5
    config.optimizer.weight_decay *= 5
    return config
