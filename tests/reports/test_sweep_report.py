"""The sweep report, on folders with known outcomes."""

import csv
import json

import pytest
from scipy import stats

from ssod_jax.reports.sweep import is_sweep, write_sweep_report
from ssod_jax.sweeps.folder import Outcome, Report, SweepFolder, SweepManifest, Trial, write_record
from ssod_jax.sweeps.tables import Table

CLASSES = ("a_b%", "<b>", "=1+1")
VALIDATION = {"none": [0.50, 0.52, 0.54], "spatial": [0.60, 0.61, 0.62]}
TEST = {"none": [0.40, 0.50, 0.60], "spatial": [0.39, 0.48, 0.585]}


def make_sweep(path, missing=(), failed=(), **settings):
    folder = SweepFolder(path)
    trials = [Trial({"attention": kind, "seed": seed}) for seed in range(3) for kind in ("spatial", "none")]
    names = {"Plain": {"attention": "none"}, "Full": {}}
    report = Report(**{"split": "test", "fps": True, "names": names} | settings)
    config = {"seed": 0, "attention": "spatial"}
    write_record(
        folder.manifest_file, SweepManifest(name="<i>", purpose="Why", config=config, report=report, trials=trials)
    )
    for number, trial in enumerate(trials):
        kind, seed = trial.overrides.values()
        outcome = Outcome(status="done", metric="coco_ap", validation={"coco_ap": VALIDATION[kind][seed]}, fps=24.0)
        outcome.split, outcome.scores = "test", {"coco_ap": TEST[kind][seed], "coco_ap_small": None}
        outcome.class_scores = {"coco_ap": dict.fromkeys(CLASSES, TEST[kind][seed])}
        for other in "false_share", "loss":
            outcome.validation[other] = VALIDATION[kind][seed]
        if report.metric == "false_share":
            outcome.scores["false_share"] = VALIDATION[kind][seed]
        if number in failed:
            outcome = Outcome(status="failed", error="<b>")
        if number not in missing:
            write_record(folder.outcome_file(number), outcome)
        folder.run(number).mkdir(parents=True)
        row = {"step": 5, "train/loss": 2.0, "val/coco_ap": 0.5}
        (folder.run(number) / "metrics.jsonl").write_text(json.dumps(row) + "\n")
    return write_sweep_report(path).read_text()


def rows(path, name):
    return list(csv.DictReader((path / "tables" / f"{name}.csv").read_text().splitlines()))


def test_means_and_the_best_config_which_validation_alone_chooses(tmp_path):
    assert not is_sweep(tmp_path)
    html = make_sweep(tmp_path)
    plain, full = rows(tmp_path, "summary")
    assert is_sweep(tmp_path) and (plain["Config"], full["Config"], plain["n"]) == ("Plain", "Full", "3")
    assert [float(plain[key]) for key in ("COCO AP, test", "COCO AP, test sd", "fps")] == pytest.approx([50, 10, 24])
    assert float(full["COCO AP, test"]) < 50 and "Best on validation: <b>Full</b>" in html
    assert "| Plain | 3 | 52.0 ± 2.0 | 50.0 ± 10.0 | 24.0 ± 0.0 |" in (tmp_path / "tables" / "summary.md").read_text()


@pytest.mark.parametrize(("failed", "pairs", "verdict"), [((), [0, 1, 2], "worse"), ((2,), [0, 2], "within the noise")])
def test_differences_are_paired_by_seed(tmp_path, failed, pairs, verdict):
    make_sweep(tmp_path, failed=failed)
    (row,) = rows(tmp_path, "differences")
    expected = stats.ttest_rel(*([100 * TEST[kind][seed] for seed in pairs] for kind in ("spatial", "none")))
    assert (row["Config"], row["Against"], row["Pairs"], row["Verdict"]) == ("Full", "Plain", str(len(pairs)), verdict)
    assert [float(row["Low"]), float(row["High"])] == pytest.approx(list(expected.confidence_interval()))


def test_figures_are_quoted_only_for_the_same_classes(tmp_path):
    make_sweep(tmp_path, quoted={"Same": {"<b>": 12.5, "mean": 70.0}, "Other": {"cat": 1.0}}, quoted_from="a paper.")
    table = rows(tmp_path, "classes")
    assert [row["Same (quoted)"] for row in table] == ["", "12.5", "", "70.0"] and "Other (quoted)" not in table[0]
    assert "Quoted from a paper." in (tmp_path / "tables" / "classes.tex").read_text()


def test_names_stay_text_in_every_format(tmp_path):
    html = make_sweep(tmp_path, failed=(0,))
    assert "<i>" not in html and "<td>&lt;b&gt;</td>" in html and "failed: &lt;b&gt;" in html
    assert [row["Class"] for row in rows(tmp_path, "classes")] == ["a_b%", "<b>", "'=1+1", "Mean"]
    latex = (tmp_path / "tables" / "classes.tex").read_text()
    assert r"a\_b\% & 50.0 $\pm$ 10.0" in latex and r"\textless{}b\textgreater{}" in latex and latex.isascii()
    assert r"| a\|b \<b\> | −1.0 |" in Table(["x", "y"], [["a|b <b>", -1.0]]).markdown()


@pytest.mark.parametrize(("missing", "text"), [(range(6), "No trial has a validation"), (range(2, 6), "needs two")])
def test_an_unfinished_sweep_says_what_is_missing(tmp_path, missing, text):
    assert text in make_sweep(tmp_path, missing=missing)


def test_scores_from_another_split_are_not_mixed_in(tmp_path):
    make_sweep(tmp_path, split="other")
    assert [row["COCO AP, other"] for row in rows(tmp_path, "summary")] == ["", ""]


@pytest.mark.parametrize(("metric", "best"), [("false_share", 52), ("loss", 0.52)])
def test_lower_is_better_for_a_false_share_and_a_loss(tmp_path, metric, best):
    assert "Best on validation: <b>Plain</b>" in make_sweep(tmp_path, metric=metric)
    assert float(list(rows(tmp_path, "summary")[0].values())[2]) == pytest.approx(best)
    assert [(row["Config"], row["Verdict"]) for row in rows(tmp_path, "differences")] == [("Full", "worse")]
