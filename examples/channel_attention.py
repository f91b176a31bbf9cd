"""An attention module: squeeze-and-excitation (Hu et al., 2018), with dropout.

ssod train --config=examples/channel_attention.py --workdir=runs/channel --config.attention.channel.dropout=0.2
"""

import flax.linen as nn
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from ssod_jax import preset
from ssod_jax.parts import ATTENTION


@ATTENTION.register("channel")
class ChannelAttention(nn.Module):
    reduction: int = 4
    dropout: float = 0.1

    @nn.compact
    def __call__(self, features: Float[Array, "b h w c"], train: bool) -> tuple[Float[Array, "b h w c"], None]:
        channels = features.shape[-1]
        x = nn.relu(nn.Dense(max(channels // self.reduction, 1))(features.mean(axis=(1, 2))))
        x = nn.Dropout(self.dropout, deterministic=not train)(x)
        gate = 2 * nn.sigmoid(nn.Dense(channels, kernel_init=nn.initializers.zeros)(x))  # Starts at 1.
        return features * gate[:, None, None], None  # It weighs no positions, so there is no map to draw.


def get_config() -> ConfigDict:
    config = preset("ssod_small")
    config.model.attention = "channel"
    return config
