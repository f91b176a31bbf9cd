"""The list of a sweep's trials and their outcomes, changed by one worker at a time."""

import json
import math
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from ssod_jax.config.overrides import differences, flatten, override
from ssod_jax.errors import UserError
from ssod_jax.evaluation.names import direction
from ssod_jax.io.files import write_atomically
from ssod_jax.runs.manifest import MANIFEST_FILE
from ssod_jax.sweeps.data import DataCheck
from ssod_jax.sweeps.experiment import Experiment, as_stored, unused_settings
from ssod_jax.sweeps.folder import Outcome, Overrides, SweepFolder, SweepManifest, Trial, write_record
from ssod_jax.sweeps.results import trials_table
from ssod_jax.training.workdir import FREE_TO_CHANGE

RESULTS_FILE = "results.csv"


class Ledger:
    def __init__(self, experiment: Experiment, path: Path) -> None:
        self.experiment, self.folder = experiment, SweepFolder(path)
        self.lock = FileLock(path / ".locks" / "ledger")
        self.data = DataCheck(experiment.report, needs_validation=experiment.search is not None)

    def trials(self) -> list[Trial]:
        """Those in the folder, and then any that the grid adds. Reads no data and writes nothing."""
        # Looked for before the manifest, which a worker that starts at the same moment writes first.
        trials, taken = [], [name for name in (RESULTS_FILE, MANIFEST_FILE) if (self.folder.path / name).exists()]
        if self.folder.manifest_file.exists():
            stored = self.folder.manifest()
            self._refuse(self._changes(stored))
            trials = stored.trials
        elif taken:
            raise UserError(f"{self.folder.path} holds a {taken[0]} that is not a sweep's. Choose a new --workdir.")
        known = {_key(trial.overrides) for trial in trials}
        return trials + [Trial(overrides) for overrides in self.experiment.grid if _key(overrides) not in known]

    def wanted(self) -> list[int]:
        """The numbers of the experiment's trials. The folder may hold more, from an earlier form of its file."""
        if self.experiment.search:
            return list(range(self.experiment.search.trials))
        grid = set(map(_key, self.experiment.grid))
        return [number for number, trial in enumerate(self.trials()) if _key(trial.overrides) in grid]

    def open(self) -> None:
        """Checks every trial's data, and only then makes or extends the folder."""
        for overrides in self.experiment.extremes:
            self._fingerprint(overrides)
        with self.lock:
            trials = self.trials()
            for number in (number for number in self.wanted() if number < len(trials)):
                current = Trial(trials[number].overrides, self._fingerprint(trials[number].overrides))
                if trials[number].fingerprint not in ("", current.fingerprint):
                    self._refuse(["the dataset's images or labels have changed"])
                trials[number] = current
            self._write(trials)

    def overrides(self, number: int) -> Overrides:
        """In a search, this draws the trial if that has not been done, and with it any before it."""
        with self.lock:
            trials, search = self.folder.manifest().trials, self.experiment.search
            while search and len(trials) <= number:
                drawn = (self.experiment.as_drawn(trial.overrides) for trial in trials)
                history = [(params, self._score(earlier)) for earlier, params in enumerate(drawn)]
                overrides = as_stored(self.experiment.config, search.suggest(history))
                trials.append(Trial(overrides, self._fingerprint(overrides)))
                self._write(trials)
        return trials[number].overrides

    def record(self, number: int, outcome: Outcome) -> None:
        with self.lock:
            write_record(self.folder.outcome_file(number), outcome)
            self._write_results()

    def forget(self, numbers: Iterable[int], status: str) -> None:
        """Makes the trials that ended with `status` due again. Their runs are kept."""
        with self.lock:
            for number in numbers:
                if (outcome := self.folder.outcome(number)) and outcome.status == status:
                    self.folder.outcome_file(number).unlink()
            self._write_results()

    def is_due(self, number: int) -> bool:
        outcome, report = self.folder.outcome(number), self.experiment.report
        if outcome is None or outcome.status == "failed":
            return outcome is None
        unscored = bool(outcome.validation) and report.metric not in ("", *outcome.validation)
        return unscored or report.split not in ("", outcome.split) or (report.fps and outcome.fps is None)

    def _changes(self, stored: SweepManifest) -> list[str]:
        """The settings of a part that no trial has chosen may come, go and change, as when a part is added."""
        old, new = flatten(stored.config), flatten(self.experiment.config)
        changed = {key: text for key, text in differences(old, new).items() if key not in FREE_TO_CHANGE}
        unused = unused_settings(changed, [old | trial.overrides for trial in stored.trials] or [old])
        return [text for key, text in changed.items() if key not in unused]

    def _score(self, number: int) -> float | None:
        """Higher is better. A failed trial is the worst, so that the search moves away from it."""
        outcome = self.folder.outcome(number)
        if outcome is None:
            return None
        metric = self.experiment.report.metric or outcome.metric
        score = outcome.validation.get(metric)
        return -math.inf if score is None else direction(metric) * score

    def _fingerprint(self, overrides: Overrides) -> str:
        return self.data.fingerprint(override(self.experiment.config, overrides))

    def _write(self, trials: list[Trial]) -> None:
        own = self.experiment
        config = flatten(own.config)
        manifest = SweepManifest(name=own.name, purpose=own.purpose, config=config, report=own.report, trials=trials)
        write_record(self.folder.manifest_file, manifest)
        self._write_results()

    def _write_results(self) -> None:
        table = trials_table(self.folder.manifest(), self.folder.outcomes())
        write_atomically(self.folder.path / RESULTS_FILE, table.csv().encode())

    def _refuse(self, changes: list[str]) -> None:
        if changes:
            raise UserError(f"{self.folder.path} holds another sweep: {'; '.join(changes)}. Choose a new --workdir.")


def _key(overrides: Overrides) -> str:
    return json.dumps(overrides, sort_keys=True)
