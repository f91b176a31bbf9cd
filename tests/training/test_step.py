"""The update and its schedules against Optax's own, on a model of one layer."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from tiny import tiny_config

from ssod_jax.detectors.base import Detector
from ssod_jax.nn.blocks import batch_norm
from ssod_jax.nn.kernels.compute import PORTABLE
from ssod_jax.training.schedule import DECAYS, Plan, rate_factor
from ssod_jax.training.state import create_state, flat, nested
from ssod_jax.training.step import Update

PLAIN = {"optimizer.clip_norm": 0.0, "optimizer.ema": 0.0, "optimizer.orthogonal": False, "optimizer.weight_decay": 0.0}
RANDOM = np.random.default_rng(0)
BATCHES = [{"image": scale * RANDOM.normal(size=(8, 3)), "target": RANDOM.normal(size=(8, 1))} for scale in (1, 9, 0.1)]
START = {"params/Dense_0/kernel": np.ones((3, 1), np.float32), "params/Dense_0/bias": np.ones(1, np.float32)}
OPTAX_DECAYS = {
    "linear": optax.linear_schedule(1.0, 0.0, 90),
    "cosine": optax.cosine_decay_schedule(1.0, 90),
    "steps": optax.piecewise_constant_schedule(1.0, {60: 0.1, 80: 0.1}),
    "constant": optax.constant_schedule(1.0),
}


class Line(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        return nn.Dense(1)(images)


@dataclass(frozen=True)
class LineFit(Detector):
    scale: float = 1.0

    def loss(self, outputs, batch):
        return {"square": ((outputs - batch["target"]) ** 2).mean()}

    def rate_scale(self, path):
        return self.scale


def stepped(detector, settings, variables, batches=BATCHES, first_step=0):
    update = Update.of(detector, tiny_config(PLAIN | settings))
    state = create_state(detector, variables, update.init, update.ema)._replace(step=np.int32(first_step))
    step, states = jax.jit(update.__call__), []
    for batch in batches:
        state, _ = step(state, batch, 0.1, 0)
        states.append(state)
    return states


def assert_close(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), found, expected)


@pytest.mark.parametrize(("clip_norm", "weight_decay", "scale"), [(0.0, 0.0, 1.0), (2.0, 0.5, 0.25)])
def test_clipping_weight_decay_and_rate_groups_are_optaxs(clip_norm, weight_decay, scale):
    detector, kernels = LineFit(None, Line(), scale), {name: name.endswith("kernel") for name in START}
    reference = optax.chain(
        optax.clip_by_global_norm(clip_norm or np.inf),
        optax.adamw(0.1 * scale, b1=0.8, b2=0.95, weight_decay=weight_decay, mask=kernels),
    )

    def loss(params, batch):
        return detector.loss(Line().apply(nested(params), batch["image"], True), batch)["square"]

    @jax.jit
    def step(params, opt_state, batch):
        updates, opt_state = reference.update(jax.grad(loss)(params, batch), opt_state, params)
        return optax.apply_updates(params, updates), opt_state

    settings = {"clip_norm": clip_norm, "weight_decay": weight_decay, "adamw.b1": 0.8, "adamw.b2": 0.95}
    states = stepped(detector, {f"optimizer.{key}": value for key, value in settings.items()}, nested(START))
    params, opt_state = START, reference.init(START)
    for batch, state in zip(BATCHES, states, strict=True):
        params, opt_state = step(params, opt_state, batch)
        assert_close(state.params, params)


@pytest.mark.parametrize(("first_step", "decays"), [(1000, [0.9] * 3), (0, [1 / 10, 2 / 11, 3 / 12])])
def test_the_average_that_predicts_is_optaxs_but_shorter_at_first(first_step, decays):
    states = stepped(LineFit(None, Line()), {"optimizer.ema": 0.9}, nested(START), first_step=first_step)
    ema_state = optax.EmaState(np.int32(0), START)
    for decay, state in zip(decays, states, strict=True):
        average, ema_state = optax.ema(decay, debias=False).update(state.params, ema_state)
        assert_close(flat(state.weights), average)


@pytest.mark.parametrize("name", DECAYS)
def test_each_schedule_is_optaxs(name):
    reference = optax.join_schedules([optax.linear_schedule(1 / 5, 1.0, 4), OPTAX_DECAYS[name]], [5])
    ours = [rate_factor(name, step, 5, Plan(steps=95, evaluations=1)) for step in range(95)]
    np.testing.assert_allclose(ours, jax.jit(reference)(np.arange(95)), atol=1e-6)


def test_accumulated_parts_give_the_update_of_the_whole_batch():
    whole, parts = (stepped(LineFit(None, Line()), {"train.accumulate": count}, nested(START)) for count in (1, 4))
    assert_close(parts, whole)


class TwoNorms(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        theirs = nn.BatchNorm(not train, momentum=0.75, name="flax")(images)
        return nn.Dense(1)(batch_norm(images, PORTABLE, train, "own") + theirs)


@pytest.mark.parametrize("accumulate", [1, 4])
def test_our_norms_statistics_follow_the_average_and_flaxs_keep_their_momentum(accumulate):
    images = np.arange(8.0)[:, None]
    variables = jax.jit(TwoNorms().init, static_argnums=2)(jax.random.key(0), images, False)
    batch = {"image": images, "target": images}
    (state,) = stepped(LineFit(None, TwoNorms()), {"train.accumulate": accumulate}, variables, [batch])
    assert state.batch_stats["batch_stats/own/mean"] == pytest.approx(0.9 * images.mean(), rel=1e-5)
    assert state.batch_stats["batch_stats/flax/mean"] == pytest.approx(0.25 * images.mean())
