"""The named starting points for a config."""

from ml_collections import ConfigDict

from ssod_jax.errors import unknown
from ssod_jax.presets.a3net import a3net, a3net_paper
from ssod_jax.presets.ssod import ssod, ssod_medium, ssod_paper, ssod_small

PRESETS = {make.__name__: make for make in (ssod_small, ssod_medium, ssod, ssod_paper, a3net, a3net_paper)}


def preset(name: str) -> ConfigDict:
    """Locked, so that assigning to a misspelt key is an error."""
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return PRESETS[name]().lock()
