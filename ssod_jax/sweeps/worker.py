"""One worker's way through a sweep. Any number may share a folder: a trial belongs to whoever holds its lock."""

import logging
import traceback
from collections.abc import Sequence

from ssod_jax.config.overrides import override
from ssod_jax.errors import UserError
from ssod_jax.runs.lock import Busy, hold
from ssod_jax.sweeps.folder import Outcome, describe
from ssod_jax.sweeps.ledger import Ledger
from ssod_jax.sweeps.trial import run_trial

log = logging.getLogger(__name__)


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
