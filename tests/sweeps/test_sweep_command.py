"""`ssod sweep`. One test trains for real; the rest replace training, to test who runs which trial and when."""

import csv
import math
import signal
import subprocess
import sys
from pathlib import Path

import optuna
import pytest

from ssod_jax.cli import main
from ssod_jax.errors import UserError
from ssod_jax.registry import ATTENTION
from ssod_jax.sweeps import worker
from ssod_jax.sweeps.folder import Outcome, SweepFolder

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
HEAD = """
from optuna.distributions import CategoricalDistribution, FloatDistribution
from tiny import tiny_config as get_config
from ssod_jax.sweeps import Report
"""
SEARCH = "TRIALS = 3\nspace = lambda: {'optimizer.learning_rate': FloatDistribution(1e-6, 1.0, log=True)}"


def seeds(*numbers):
    return f"sweep = lambda: {[{'seed': number} for number in numbers]}"


@pytest.fixture
def sweep(tmp_path):
    def command(body, *flags):
        (tmp_path / "experiment.py").write_text(HEAD + body)
        return main(["sweep", str(tmp_path / "experiment.py"), f"--workdir={tmp_path / 'sweep'}", *flags])

    return command


@pytest.fixture
def results(tmp_path):
    return lambda: list(csv.DictReader((tmp_path / "sweep" / "results.csv").read_text().splitlines()))


@pytest.fixture
def ran(monkeypatch):
    """The configs that were run. The score peaks at a rate of 0.01; seeds 13 and 14 fail."""
    configs = []

    def run_trial(config, folder, report):
        configs.append(config)
        if config.seed in (13, 14):
            raise {13: UserError, 14: ZeroDivisionError}[config.seed]("=it\nbroke")
        score = 1 / (1 + math.log10(config.optimizer.learning_rate / 0.01) ** 2)
        validation = {"coco_ap": score, "loss": 1 / score}
        return Outcome(status="done", metric="coco_ap", validation=validation, split=report.split)

    monkeypatch.setattr(worker, "run_trial", run_trial)
    return configs


def test_real_trials_are_trained_scored_and_reported(sweep, results, tmp_path, monkeypatch):
    monkeypatch.setattr("ssod_jax.sweeps.worker.TIMED_SECONDS", 0.05)
    body = "REPORT = Report(split='test', fps=True)\nsweep = lambda: [{'optimizer.learning_rate': 1e30}, {'seed': 1}]"
    assert sweep(body) == 1
    failed, done = results()
    assert (failed["status"], done["status"]) == ("failed", "done")
    assert "NaN" in failed["error"]
    assert float(done["fps"]) > 0 and done["steps"] == "10" and 0 <= float(done["test/voc07_map"]) <= 1
    assert SweepFolder(tmp_path / "sweep").outcome(1).class_scores["voc07_map"]
    assert "validation/f1" not in done and sweep(body, "--report-metric=f1") == 1
    assert 0 <= float(results()[1]["validation/f1"]) <= 1
    assert main(["report", str(tmp_path / "sweep")]) == 0
    assert "F1, test" in (tmp_path / "sweep" / "tables" / "summary.tex").read_text()


def test_repeating_skips_what_has_ended_and_a_longer_grid_keeps_the_numbers(sweep, results, ran):
    assert sweep(seeds(5, 6)) == sweep(seeds(5, 6)) == sweep(seeds(4, 5, 6)) == 0
    assert [config.seed for config in ran] == [5, 6, 4]
    assert [(row["trial"], row["seed"]) for row in results()] == [("0", "5"), ("1", "6"), ("2", "4")]


def test_failures_are_recorded_and_retried_only_when_asked(sweep, results, ran):
    assert sweep(seeds(13, 14, 1)) == sweep(seeds(13, 14, 1)) == 1
    assert [row["status"] for row in results()] == ["failed", "failed", "done"]
    assert [row["error"] for row in results()] == ["'=it broke", "ZeroDivisionError: =it broke", ""]
    sweep(seeds(13, 14, 1), "--retry-failed")
    assert [config.seed for config in ran] == [13, 14, 1, 13, 14]


def test_an_interrupted_trial_stays_due(sweep, results, ran, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(worker, "run_trial", lambda *_: signal.default_int_handler(signal.SIGINT, None))
        assert sweep(seeds(0, 1)) == 130
    assert results() == []
    assert sweep(seeds(0, 1)) == 0 and len(ran) == 2


def test_one_trial_with_overrides_on_another_base(sweep, ran, capsys):
    flags = "--config=ssod_paper", "--data=scenes:8", "--config.train.steps=7"
    assert sweep(seeds(5, 6, 7), "--trial=1", *flags) == 0
    assert [(config.seed, config.train.steps, config.model.head) for config in ran] == [(6, 7, "multibox")]
    assert sweep(seeds(5, 6, 7), "--dry-run", *flags) == 0
    assert capsys.readouterr().out.split() == ["0", "new", "seed=5", "1", "done", "seed=6", "2", "new", "seed=7"]


def test_another_reporting_split_or_rescore_scores_again(sweep, ran):
    for flags, total in ([], 1), (["--report-split=test"], 2), (["--report-split=test"], 2), (["--rescore"], 3):
        sweep(seeds(0), *flags)
        assert len(ran) == total


@pytest.mark.parametrize(
    ("body", "flag", "messages"),
    [
        ("sweep = lambda: [{}, {'sed': 1}, {'model.attention': 'x'}]", "", ["mean 'seed'", "model.attention=x"]),
        ("sweep = lambda: [{'seed': 1}, {'seed': '1'}]", "", ["twice"]),
        ("sweep = lambda: []", "", ["from 1 to"]),
        ("sweep = lambda: iter(dict, None)", "", ["from 1 to"]),
        ("sweep = lambda: 1 / 0", "", ["ZeroDivisionError"]),
        ("", "", ["sweep()", "space()"]),
        ("sweep = lambda: [{}, {'data.train_split': 'trian'}]", "", ["mean 'train'"]),
        ("sweep = lambda: [{}, {'optimizer.name': 'lyon'}]", "", ["optimizer.name=lyon", "--plugin"]),
        (seeds(0), "--config.seed=3", ["varies seed"]),
        (seeds(0), "--trial=1", ["no trial 1"]),
        (seeds(0), "--report-split=val", ["shares images with validation"]),
        (seeds(0), "--report-split=train", ["shares images with training"]),
        (seeds(0), "--report-metric=voc7_map", ["mean 'voc07_map'"]),
        (SEARCH, "--config.data.val_split=none", ["guided by validation"]),
        ("TRIALS = 2\nspace = lambda: {'train.batch_size': CategoricalDistribution([4, 0])}", "", ["at least 1"]),
        ("TRIALS = 2\nspace = lambda: {'seed': (0, 9)}", "", ["optuna.distributions"]),
    ],
)
def test_mistakes_stop_it_before_anything_is_run_or_written(sweep, ran, tmp_path, capsys, body, flag, messages):
    assert sweep(body, *flag.split()) == 1
    error = capsys.readouterr().err
    assert all(message in error for message in messages), error
    assert not ran and not (tmp_path / "sweep").exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--config.train.steps=11", "train.steps was 10 and is now 11"), ("--data=scenes:9", "labels have changed")],
)
def test_a_folder_refuses_another_config_or_dataset(sweep, ran, capsys, flag, message):
    sweep(seeds(0))
    assert sweep(seeds(0, 1), flag) == 1
    assert message in capsys.readouterr().err and len(ran) == 1


def test_someone_elses_results_are_not_overwritten(sweep, ran, tmp_path):
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep" / "results.csv").write_text("mine")
    assert sweep(seeds(0)) == 1
    assert (tmp_path / "sweep" / "results.csv").read_text() == "mine"


def test_a_search_closes_in_and_continues_as_if_unbroken(sweep, results, ran, tmp_path):
    assert sweep(SEARCH) == sweep(SEARCH, "--trials=24") == 0
    rates = [config.optimizer.learning_rate for config in ran]
    scores = [float(row["validation/coco_ap"]) for row in results()]
    assert len(set(rates)) == len(ran) == 24
    assert sum(scores[-8:]) > 1.3 * sum(scores[:8]) and max(scores) > 0.98
    (tmp_path / "sweep").rename(tmp_path / "first")
    sweep(SEARCH, "--trials=12")
    assert [float(row["optimizer.learning_rate"]) for row in results()] == rates[:12]


WORKER = """
import os, sys, time
from pathlib import Path
from ssod_jax.cli import main
from ssod_jax.sweeps.folder import Outcome
from ssod_jax.sweeps import worker

def run_trial(config, folder, report):
    print("holding", config.seed, flush=True)
    time.sleep(600)

worker.run_trial = run_trial
main(sys.argv[1:])
"""


def test_two_workers_run_each_trial_once_when_one_is_killed(sweep, results, ran, tmp_path, monkeypatch):
    sweep(seeds(0, 1, 2, 3), "--dry-run")
    command = [sys.executable, "-c", WORKER, "sweep", tmp_path / "experiment.py", f"--workdir={tmp_path / 'sweep'}"]
    run_trial = worker.run_trial
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[1]) as other:

        def run_and_kill(config, *rest):
            if config.seed == 2:
                other.kill()
                other.wait()
            return run_trial(config, *rest)

        try:
            assert other.stdout.readline() == "holding 0\n"
            monkeypatch.setattr(worker, "run_trial", run_and_kill)
            assert sweep(seeds(0, 1, 2, 3)) == 0
        finally:
            other.kill()
    assert [config.seed for config in ran] == [1, 2, 0, 3]
    assert [row["status"] for row in results()] == ["done"] * 4


@pytest.mark.parametrize(
    ("name", "trials"), [("voc_table2", 3), ("voc_ablation", 15), ("coco", 1), ("search_rate_and_weights", 30)]
)
def test_the_experiments_check_out_as_written_and_run_at_a_small_scale(ran, tmp_path, capsys, name, trials):
    command = ["sweep", str(EXPERIMENTS / f"{name}.py"), f"--workdir={tmp_path / 'sweep'}"]
    assert main([*command, "--dry-run"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == trials and not (tmp_path / "sweep").exists()
    assert main([*command, "--config=ssod_small", "--data=scenes:8", "--report-split=test"]) == 0
    assert len(ran) == trials and ran[0].model.backbone != "resnet50"


@pytest.mark.parametrize("choices", ["[(1,), (1, 1), (2, 1)]", "[[1], [1, 1]]", "['1', '1,1']"])
def test_the_sampler_sees_each_finished_trial_of_a_search_over_lists(sweep, ran, monkeypatch, choices):
    studies, ask = [], optuna.Study.ask
    monkeypatch.setattr(optuna.Study, "ask", lambda study, space: studies.append(study) or ask(study, space))
    space = f"{{'model.down_repeats': CategoricalDistribution({choices})}}"
    base = "tiny = get_config\nget_config = lambda: tiny({'model.down_repeats': (1,)})"
    assert sweep(f"{base}\nTRIALS = 4\nspace = lambda: {space}", "--report-metric=loss") == 0
    assert [trial.value for trial in studies[-1].trials[:-1]] == [-1] * 3  # The loss is to be low.


def test_a_mistake_in_an_experiment_gives_its_line(sweep, capsys):
    assert sweep("def sweep():\n    yield {'seed': 1 // 0}") == 1
    assert "experiment.py, line 6: ZeroDivisionError" in capsys.readouterr().err


GAIN = """
import flax.linen as nn
from ssod_jax.parts import ATTENTION

@ATTENTION.register("gain")
class Gain(nn.Module):
    factor: float = 2.0

    def __call__(self, features, train):
        return self.factor * features, None
"""


@pytest.mark.parametrize("place", ["experiment", "plugin"])
def test_a_new_part_and_its_settings_join_a_sweep(sweep, results, ran, tmp_path, monkeypatch, capsys, place):
    monkeypatch.setattr(ATTENTION, "_factories", dict(ATTENTION.factories))
    (tmp_path / "gain.py").write_text(GAIN)
    head, flags = (GAIN, []) if place == "experiment" else ("", [f"--plugin={tmp_path / 'gain.py'}"])
    assert sweep("sweep = lambda: [{}]") == 0
    assert sweep(head + "sweep = lambda: [{}, {'attention.gain.factor': 3}]", *flags) == 1
    assert "no trial has model.attention=gain" in capsys.readouterr().err
    body = head + "sweep = lambda: [{}, *({'model.attention': 'gain', 'attention.gain.factor': f} for f in (3, 4))]"
    assert sweep(body, *flags) == 0
    assert [ATTENTION.chosen(config)().factor for config in ran[1:]] == [3, 4] and len(results()) == 3
    assert sweep(body.replace("2.0", "5.0"), f"--plugin={tmp_path / 'gain.py'}") == (place == "experiment")


def test_a_key_is_swept_between_auto_and_values(sweep, results, ran):
    body = "sweep = lambda: [{'data.image_size': size} for size in ('auto', 96, (64, 96))]"
    assert sweep(body) == sweep(body) == 0
    assert [config.data.image_size for config in ran] == ["auto", 96, (64, 96)]
    assert [row["data.image_size"] for row in results()] == ["auto", "96", "[64, 96]"]
