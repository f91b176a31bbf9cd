"""`ssod sweep`."""

from __future__ import annotations

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from ssod_jax.cli.options import accept_overrides, overrides
from ssod_jax.errors import UserError

if TYPE_CHECKING:
    from ssod_jax.sweeps.ledger import Ledger

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("experiment", type=Path, help="a Python file with get_config(), and sweep() or space()")
    parser.add_argument("--workdir", type=Path, required=True, help="the sweep's folder, which workers may share")
    parser.add_argument("--config", help="a preset or a Python file to use in place of the experiment's get_config()")
    accept_overrides(parser)
    parser.add_argument("--report-split", metavar="NAME", help="score each finished trial on this split")
    parser.add_argument("--report-metric", metavar="NAME", help="the metric to compare by, such as voc07_map")
    parser.add_argument("--dry-run", action="store_true", help="check the configs and list the trials")
    parser.add_argument("--trial", type=int, metavar="N", help="run only this trial, counting from 0")
    parser.add_argument("--trials", type=int, metavar="N", help="how many trials a search makes")
    parser.add_argument("--retry-failed", action="store_true", help="run the failed trials again")
    parser.add_argument("--rescore", action="store_true", help="score and time the finished trials again")


def run(args: argparse.Namespace) -> int:
    from ssod_jax.sweeps.experiment import load_experiment
    from ssod_jax.sweeps.ledger import RESULTS_FILE, Ledger
    from ssod_jax.sweeps.worker import work

    asked = {"split": args.report_split, "metric": args.report_metric}
    report = {key: value for key, value in asked.items() if value is not None}
    ledger = Ledger(load_experiment(args.experiment, overrides(args), args.config, args.trials, **report), args.workdir)
    numbers = _chosen(ledger.wanted(), args.trial)
    if args.dry_run:
        _list(ledger, numbers)
        return 0
    ledger.open()
    numbers = _chosen(ledger.wanted(), args.trial)  # Another worker may have added trials since.
    if args.retry_failed:
        ledger.forget(numbers, "failed")
    if args.rescore:
        ledger.forget(numbers, "done")
    work(ledger, numbers)
    statuses = [outcome.status for number in numbers if (outcome := ledger.folder.outcome(number))]
    done, failed, results = statuses.count("done"), statuses.count("failed"), args.workdir / RESULTS_FILE
    log.info("%d done, %d failed, %d with other workers. See %s.", done, failed, len(numbers) - len(statuses), results)
    if failed:
        log.info("--retry-failed runs the failed trials again.")
    # A search is expected to try some settings that diverge.
    return int(failed > 0 and not (ledger.experiment.search and done))


def _chosen(numbers: list[int], trial: int | None) -> list[int]:
    if trial is not None and trial not in numbers:
        raise UserError(f"The experiment has no trial {trial}. --dry-run lists its {len(numbers)}, counting from 0.")
    return numbers if trial is None else [trial]


def _list(ledger: Ledger, numbers: list[int]) -> None:
    from ssod_jax.sweeps.folder import describe

    trials, search = ledger.trials(), ledger.experiment.search
    for key, values in search.space.items() if search else ():
        log.info("%s is drawn from %s", key, values)
    for number in numbers:
        outcome = ledger.folder.outcome(number)
        status = outcome.status if outcome else "begun" if ledger.folder.run(number).exists() else "new"
        settings = describe(trials[number].overrides) if number < len(trials) else "not drawn yet"
        print(f"{number:>3}  {status:<6}  {settings}")
