"""An A3Net that learns eight generated scenes in a few seconds."""

from ssod_jax import preset
from ssod_jax.config.overrides import override

TINY_A3NET = {
    "data.source": "scenes:8",
    "data.object_sizes": (32.0, 96.0),
    "model.patch": 96,
    "model.layers": ((16, 8, 16), (3, 2, 32, 32), (5, 1, 64)),
    "recognition.layers": ((8, 4, 16, 16), (7, 1, 32)),
    "patches.scene": 8,
    "patches.per_sample": 3,
    "patches.hard_negatives": 2,
    "augment.zoom": 1.0,
    "augment.aspect": 1.0,
    "augment.rotation": 0.0,
    "augment.light": 0.0,
    "augment.blur": 0.0,
    "augment.backdrop": 0.0,
    "optimizer.learning_rate": 4e-3,
    "optimizer.orthogonal": False,
    "optimizer.warmup_steps": 10,
    "train.batch_size": 4,
    "train.steps": 400,
    "train.evaluations": 2,
    "train.log_every": 20,
    "train.precision": "float32",
}


def tiny_a3net_config(overrides=None, base="a3net"):
    return override(preset(base), TINY_A3NET | (overrides or {}))
