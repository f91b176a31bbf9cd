"""One trial: train, then score and time the checkpoint that validation chose."""

import gc
from pathlib import Path

from ml_collections import ConfigDict

from ssod_jax.evaluation.scoring import detect, split_metrics
from ssod_jax.inference.benchmark import measure
from ssod_jax.runs.run import configured_dataset
from ssod_jax.sweeps.folder import Outcome, Report
from ssod_jax.training.train import train

TIMED_SECONDS = 4.0


def run_trial(config: ConfigDict, folder: Path, report: Report) -> Outcome:
    gc.collect()  # Frees the last trial's device memory.
    run = train(config, folder, alone=True)
    summary, spec = run.summary, run.spec
    outcome = Outcome(status="done", steps=summary["step"], minutes=summary["minutes"], metric=spec.metric)
    outcome.validation = summary["scores"]
    if not (report.split or report.fps):
        return outcome
    predictor = run.predictor()
    examples = configured_dataset(config).split(report.split or config.data.train_split)
    if report.split:
        scored = split_metrics(examples, detect(predictor, examples), spec)
        outcome.split, outcome.scores, outcome.class_scores = report.split, scored.figures, scored.by_class
    if report.fps:
        outcome.fps = measure(predictor, [example.image for example in examples], TIMED_SECONDS).fps
    return outcome
