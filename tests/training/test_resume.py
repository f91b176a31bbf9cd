"""A run that is killed, stopped or starved of disk ends as an unbroken one does."""

import gc
import logging
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest
from tiny import tiny_config, tiny_flags
from tiny_a3net import tiny_a3net_config
from unbroken import stored_bits, untimed

from ssod_jax import UserError, train
from ssod_jax.backend.devices import Layout
from ssod_jax.cli import main
from ssod_jax.registry import OPTIMIZERS
from ssod_jax.runs.checkpoints import CheckpointManager, Checkpoints
from ssod_jax.runs.lock import Busy
from ssod_jax.runs.logs import read_metrics
from ssod_jax.runs.run import Run
from ssod_jax.training import budget, meter, saving
from ssod_jax.training import train as loop
from ssod_jax.training.callbacks import Callbacks, JsonLines
from ssod_jax.training.trainer import Trainer
from ssod_jax.training.validation import Validated, Validation

# In batches of four, an epoch of 25 images ends in the middle of a batch, and its 5 for validation on a short one.
SETTINGS = {"data.source": "scenes:25", "train.steps": 10, "train.evaluations": 5, "train.log_every": 3}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tiny_config(SETTINGS), tmp_path_factory.mktemp("unbroken") / "run")


@pytest.fixture
def before_step(monkeypatch):
    """Maps a step, counted from 1, to something to do just before it. That may change the batch."""
    actions, step = {}, Trainer.step

    def step_after_action(self, batch, rate):
        actions.pop(int(self.state.step) + 1, lambda _: None)(batch)
        return step(self, batch, rate)

    monkeypatch.setattr(Trainer, "step", step_after_action)
    return actions


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_kills_and_signals_leave_no_trace(unbroken, tmp_path, before_step):
    folder, config = tmp_path / "run", tiny_config(SETTINGS)
    flags = tiny_flags(SETTINGS | {"train.save_seconds": 0, "data.workers": 1})
    last = folder / "checkpoints" / "last"
    with subprocess.Popen([sys.executable, "-m", "ssod_jax", "train", f"--workdir={folder}", *flags]) as process:
        try:
            wait_for(lambda: process.poll() is not None or any(last.glob("[4-9].*tmp*")))
            process.send_signal(signal.SIGSTOP)  # In the middle of a save.
            with pytest.raises(Busy):
                train(config, folder)
            loaders = psutil.Process(process.pid).children()
        finally:
            process.kill()
    wait_for(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in loaders), 20)
    assert loaders and Run.open(folder).variables("last")

    for number in signal.SIGTERM, signal.SIGINT:
        step = Checkpoints(folder).last.steps[-1] + 2
        before_step[step] = lambda _, number=number: signal.raise_signal(number)
        with pytest.raises(KeyboardInterrupt, match=f"step {step}"):
            train(config, folder)
        assert Checkpoints(folder).last.steps == [step]

    run = train(config, folder)
    assert stored_bits(run) == stored_bits(unbroken)
    assert untimed([run.summary, *run.metrics()]) == untimed([unbroken.summary, *unbroken.metrics()])
    assert not list(folder.rglob("*tmp*"))


def test_a3net_resumes_with_the_same_bits(tmp_path, before_step):
    config = tiny_a3net_config({"train.steps": 6, "train.log_every": 2})
    unbroken = train(config, tmp_path / "unbroken")
    before_step[2] = lambda _: signal.raise_signal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt, match="step 2"):
        train(config, tmp_path / "run")
    run = train(config, tmp_path / "run")
    assert stored_bits(run) == stored_bits(unbroken) and untimed(run.metrics()) == untimed(unbroken.metrics())


def test_a_run_is_copied_by_its_folder_and_continues_by_its_own(unbroken, tmp_path, before_step):
    before_step[1] = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        main(["train", f"--config={unbroken.path}", f"--workdir={tmp_path}"])
    before_step[7] = lambda _: signal.raise_signal(signal.SIGTERM)
    assert [main(["train", f"--workdir={tmp_path}"]) for _ in range(2)] == [130, 0]
    assert stored_bits(Run.open(tmp_path)) == stored_bits(unbroken)


def test_a_signal_during_start_up_ends_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "configured_dataset", lambda _: signal.raise_signal(signal.SIGTERM))
    assert main(["train", f"--workdir={tmp_path}", *tiny_flags()]) == 130
    assert not list(tmp_path.iterdir())


def test_a_signal_at_the_last_step_finishes_the_run_and_still_stops_the_caller(tmp_path, before_step):
    before_step[2] = lambda _: signal.raise_signal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt):
        train(tiny_config({"train.steps": 2, "data.val_split": "none"}), tmp_path)
    run = Run.open(tmp_path)
    assert run.finished and (run.summary["best_step"], run.summary["best_score"]) == (2, None)


def test_loaders_leave_signals_to_the_trainer_and_a_killed_one_is_an_error(tmp_path, before_step):
    def signal_loaders(*numbers):
        return lambda _: [os.kill(one.pid, number) for one in multiprocessing.active_children() for number in numbers]

    before_step |= {2: signal_loaders(signal.SIGINT, signal.SIGTERM), 20: signal_loaders(signal.SIGKILL)}
    with pytest.raises(UserError, match="loader"):
        train(tiny_config({"train.steps": 1000, "data.workers": 1, "data.val_split": "none"}), tmp_path)
    assert not before_step


def test_nan_stops_the_run_names_the_images_and_is_never_saved(tmp_path, capsys, monkeypatch):
    step = Trainer.step

    def spoiled(self, batch, rate):
        if self.state.step == 2:
            self.state = self.state._replace(params=self.layout.replicate(jax.tree.map(nans, self.state.params)))
            images.extend(self.image_ids(2))
        return step(self, batch, rate)

    images, nans = [], lambda array: np.full(array.shape, np.nan, array.dtype)
    monkeypatch.setattr(Trainer, "step", spoiled)
    assert main(["train", f"--workdir={tmp_path}", *tiny_flags({"train.save_seconds": 0})]) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert "Step 3" in message and ", ".join(images) in message
    assert Checkpoints(tmp_path).last.steps == [2]
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(Run.open(tmp_path).variables("last")))


def test_the_best_and_the_last_both_survive_and_patience_ends_the_run(tmp_path, monkeypatch, before_step):
    scores = iter([0.5, 0.4, 0.3])
    monkeypatch.setattr(
        Validation,
        "__call__",
        lambda _, step, *rest: Validated(step, "ap", {"ap": next(scores)}, {}, step / 10, [], []),
    )
    monkeypatch.setattr(Validated, "pictures", lambda _: [])
    config = tiny_config(SETTINGS | {"train.patience": 2, "train.keep": 1})
    before_step[3] = lambda _: signal.raise_signal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path)
    run = train(config, tmp_path)
    assert (Checkpoints(tmp_path).best.steps, Checkpoints(tmp_path).last.steps) == ([2], [6])
    assert run.finished and (run.summary["step"], run.summary["best_score"]) == (6, 0.5)
    assert [run.predictor(name).spec.threshold for name in ("best", "last", 6)] == [0.2, 0.6, 0.6]


def test_minutes_are_kept_to_though_the_machine_slows_and_the_run_is_stopped(tmp_path, before_step, monkeypatch):
    """On a clock that only steps advance: by 1 s each at first, and then by 3 s."""
    now = [0.0]
    for module in (loop, budget, meter, saving):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    for step in range(1, 300):
        before_step[step] = lambda _, step=step: now.append(now.pop() + (1 if step < 20 else 3))
    before_step[24] = lambda _: signal.raise_signal(signal.SIGTERM)
    config = tiny_config({"train.steps": 0, "train.minutes": 4, "data.val_split": "none"})
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path)
    assert 3.8 < train(config, tmp_path).summary["minutes"] <= 4
    rates = [row["train/learning_rate"] for row in read_metrics(tmp_path)][config.optimizer.warmup_steps :]
    assert rates == sorted(set(rates), reverse=True) and rates[-1] < rates[0] / 20


def test_a_timed_run_previews_and_chooses_its_best_on_all_the_images(tmp_path, before_step, monkeypatch):
    now = [0.0]
    for module in (loop, budget, meter, saving):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    before_step |= dict.fromkeys(range(1, 30), lambda _: now.append(now.pop() + 10))
    monkeypatch.setattr(Validation, "estimate_seconds", lambda *_: (20.0, 1.0))
    run = train(tiny_config(SETTINGS | {"train.steps": 0, "train.minutes": 4}), tmp_path)
    assert [row.get("val/preview_images") for row in run.metrics() if "val/loss" in row] == [4, 4, 4, None]
    assert run.summary["best_step"] == run.summary["step"]


def test_nothing_compiles_after_the_first_validation_of_a_resumed_run(tmp_path, before_step, caplog):
    before_step[1] = lambda _: signal.raise_signal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt):
        train(tiny_config(SETTINGS), tmp_path)
    before_step[2] = lambda _: jax.jit(lambda x: x + 1)(1)  # Shows that a compile would be seen.
    before_step[3] = lambda _: (seen.extend(caplog.messages), caplog.clear())
    seen = []
    with jax.log_compiles(), caplog.at_level(logging.WARNING, "jax"):
        train(tiny_config(SETTINGS), tmp_path)
    assert any("Compiling" in message for message in seen)
    assert not [message for message in caplog.messages if "Compiling" in message]


def test_fifty_validations_leave_memory_flat(unbroken):
    def held():
        gc.collect()
        return len(jax.live_arrays()), len(gc.get_objects())

    validation = Validation(unbroken.detector, unbroken.training_splits()[1], 0, 4, Layout(jax.devices()))
    weights = unbroken.variables()
    validation(0, weights)
    arrays, objects = held()
    for step in range(50):
        validation(step, weights)
    assert held()[0] <= arrays and held()[1] < objects + 1000


def test_a_full_disk_is_reported_and_spares_the_previous_checkpoint(tmp_path):
    weights = {"kernel": jax.device_put(np.random.default_rng(0).random(2_000_000, np.float32))}
    with Checkpoints(tmp_path) as checkpoints:
        checkpoints.last.save(1, {}, weights=weights)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4_000_000, limits[1]))
    try:
        with pytest.raises(UserError, match="Could not save"), Checkpoints(tmp_path) as checkpoints:
            checkpoints.last.save(2, {}, weights=weights)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    manager = CheckpointManager(tmp_path / "checkpoints" / "last")
    assert manager.steps == [1]
    assert (manager.restore(1, "weights", weights, weights["kernel"].sharding)["kernel"] == weights["kernel"]).all()


def test_a_checkpoint_that_is_replaced_while_it_is_read_still_opens(tmp_path):
    def save(step):
        with Checkpoints(tmp_path) as writer:
            writer.last.save(step, {}, weights={"kernel": jax.device_put(np.full(2, step))})

    def read(manager, step):
        if step == 1:
            save(2)
        return manager.restore(step, "weights", like, like["kernel"].sharding)

    save(1)
    like = {"kernel": jax.device_put(np.zeros(2, int))}
    assert Checkpoints(tmp_path).read("last", read)["kernel"].tolist() == [2, 2]
    shutil.rmtree(tmp_path / "checkpoints" / "last" / "2" / "weights")
    with pytest.raises(UserError, match="damaged"):
        Checkpoints(tmp_path).read("last", read)


def test_the_log_drops_torn_and_repeated_rows_and_stays_valid_json(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"step": 2}\n{"step": 4}\n{"step": 6, "min')
    for step in 3, 4:  # The second start repeats the validation that the first one logged.
        (lines := JsonLines()).on_start(SimpleNamespace(path=tmp_path), step)
        Callbacks([lines]).on_log(4, 30, "val", {"loss": float("nan"), "coco_ap": 0.25})
    assert read_metrics(tmp_path) == [{"step": 2}, {"step": 4, "minutes": 0.5, "val/coco_ap": 0.25}]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"seed": 1}, "seed was 0 and is now 1"), ({"data.source": "scenes:26"}, "images or labels have changed")],
)
def test_a_folder_refuses_another_config_or_dataset(unbroken, change, message):
    with pytest.raises(UserError, match=message):
        train(tiny_config(SETTINGS | change), unbroken.path)


def test_a_run_is_the_same_run_after_one_of_its_parts_gains_a_setting(unbroken, tmp_path, monkeypatch):
    def adamw(learning_rate, b1=0.9, b2=0.999, novelty=3):
        raise NotImplementedError

    monkeypatch.setitem(OPTIMIZERS.factories, "adamw", adamw)
    assert main(["train", f"--workdir={shutil.copytree(unbroken.path, tmp_path / 'run')}"]) == 0


def test_a_false_start_leaves_the_folder_free(tmp_path, before_step):
    before_step[1] = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        train(tiny_config(), tmp_path)
    assert train(tiny_config({"train.steps": 1, "data.val_split": "none"}), tmp_path).finished


def test_a_finished_run_is_left_alone(unbroken):
    def times():
        return {path: path.stat().st_mtime_ns for path in unbroken.path.rglob("[!.]*")}

    before = times()
    assert train(tiny_config(SETTINGS), unbroken.path).summary == unbroken.summary
    assert times() == before
