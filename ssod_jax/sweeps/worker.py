"""One worker's way through a sweep. Any number may share a folder: a trial belongs to whoever holds its lock."""

import gc
import logging
import traceback
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from ssod_jax.config.overrides import override
from ssod_jax.data.splits import spread
from ssod_jax.errors import UserError
from ssod_jax.evaluation.scoring import detect, split_metrics
from ssod_jax.inference.benchmark import measure
from ssod_jax.runs.lock import Busy, hold
from ssod_jax.runs.run import configured_dataset, configured_splits
from ssod_jax.sweeps.folder import Outcome, Report, describe
from ssod_jax.sweeps.ledger import Ledger
from ssod_jax.training.train import train

log = logging.getLogger(__name__)

TIMED_SECONDS = 4.0


def work(ledger: Ledger, numbers: Sequence[int]) -> None:
    """Returns when each of these trials has an outcome or is held by another live process."""
    due = list(numbers)
    # Each search starts from the top, to find trials whose worker has died in the meantime.
    while (taken := next((number for number in due if _attempt(ledger, number)), None)) is not None:
        due = [number for number in due if number != taken and ledger.is_due(number)]


def _attempt(ledger: Ledger, number: int) -> bool:
    """Whether this worker ran the trial."""
    try:
        with hold(ledger.folder.path / ".locks" / str(number)):
            if not ledger.is_due(number):
                return False
            ledger.record(number, _outcome(ledger, number))
            return True
    except Busy:
        return False


def _outcome(ledger: Ledger, number: int) -> Outcome:
    overrides, experiment = ledger.overrides(number), ledger.experiment
    log.info("Trial %d: %s", number, describe(overrides))
    try:
        return run_trial(override(experiment.config, overrides), ledger.folder.run(number), experiment.report)
    except Busy:
        raise
    except Exception as error:
        expected = isinstance(error, UserError)
        reason = " ".join((str(error) if expected else f"{type(error).__name__}: {error}").split())
        log.warning("Trial %d failed: %s", number, reason)
        if not expected:
            log.warning(traceback.format_exc())
        return Outcome(status="failed", error=reason)


def run_trial(config: ConfigDict, folder: Path, report: Report) -> Outcome:
    """Trains, then scores and times the checkpoint that validation chose."""
    gc.collect()  # Frees the last trial's device memory.
    run = train(config, folder, alone=True)
    summary, spec = run.summary, run.spec
    outcome = Outcome(status="done", steps=summary["step"], minutes=summary["minutes"], metric=spec.metric)
    outcome.validation = summary["scores"]
    unscored = report.metric not in ("", *outcome.validation)
    if not (report.split or report.fps or unscored):
        return outcome
    predictor, dataset = run.predictor(), configured_dataset(config)
    if unscored and (val := configured_splits(config, dataset)[1]):  # Training records only the headline metrics.
        val = spread(val, config.train.val_images or len(val))
        outcome.validation = split_metrics(val, detect(predictor, val), spec).figures | outcome.validation
    examples = dataset.split(report.split or config.data.train_split)
    if report.split:
        scored = split_metrics(examples, detect(predictor, examples), spec)
        outcome.split, outcome.scores, outcome.class_scores = report.split, scored.figures, scored.by_class
    if report.fps:
        outcome.fps = measure(predictor, [example.image for example in examples], TIMED_SECONDS).fps
    return outcome
