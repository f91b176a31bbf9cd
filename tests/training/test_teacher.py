import numpy as np
import pytest
from tiny import tiny_config

import ssod_jax
from ssod_jax.detectors.ssod.imitation import imitation_loss


def test_the_loss_is_one_less_the_correlation_whatever_the_scale():
    own, noise = np.random.default_rng(0).normal(size=(2, 2, 6, 6, 1))
    taught = 30 * (own + noise) + 5
    assert imitation_loss([own], [taught]) == pytest.approx(1 - np.corrcoef(own.flat, taught.flat)[0, 1], abs=1e-4)


def test_a_student_comes_to_resemble_its_teacher(trained_run, tmp_path):
    settings = {"train.teacher": str(trained_run.path), "train.steps": 40, "seed": 1, "data.val_split": "none"}
    first, *_, last = (row["train/imitation_loss"] for row in ssod_jax.train(tiny_config(settings), tmp_path).metrics())
    assert last < 0.6 * first


def test_a_teacher_of_another_width_is_refused(trained_run, tmp_path):
    with pytest.raises(ssod_jax.UserError, match=r"same model\.up_width"):
        ssod_jax.train(tiny_config({"train.teacher": str(trained_run.path), "model.up_width": 8}), tmp_path)
