"""`reruns/`: the runs that confirm and audit a sweep. A record of their own leaves the sweep's as it is."""

from collections.abc import Set
from typing import NamedTuple

from tune.config.settings import Limits, Sampler
from tune.storage.events import Origin
from tune.storage.record import Record
from tune.storage.trials import TrialState

_ALL = 10**9


class Rerun(NamedTuple):
    """One run that follows the search."""

    origin: Origin
    # The sweep's trial whose parameters are run again.
    trial: int
    seed: int


def rerun_of(run: TrialState) -> Rerun:
    assert run.retry_of is not None and run.seed is not None
    return Rerun(run.origin, run.retry_of, run.seed)


class Reruns(Record):
    """Has the layout and the events of a sweep, and shares its sweep's header, space and lock."""

    def __init__(self, sweep: Record) -> None:
        config = sweep.config
        settings = {
            "asha": None,
            "scheduler": None,
            "learn_from": None,
            "sampler": Sampler(type="random"),
            "limits": Limits(trial_time=config.limits.trial_time),
            # Which checkpoints stay is not a matter of rank here: see `best_confirmations`.
            "checkpoints": config.checkpoints.model_copy(update={"keep": _ALL}),
        }
        super().__init__(sweep.folder.reruns, sweep.header, config.model_copy(update=settings))
        self.frozen = sweep.frozen
        # The numbers of failed runs that are to be made again.
        self.void: Set[int] = frozenset()

    def refresh(self) -> None:
        if self.folder.journal.exists():
            super().refresh()

    def ended(self) -> dict[Rerun, TrialState]:
        return {rerun_of(run): run for run in self.state.finished if run.number not in self.void}

    def best_confirmations(self) -> dict[int, TrialState]:
        """For each finalist's number, its best fresh seed that has not lost its checkpoint, if there is one.

        Only these runs keep a checkpoint.
        """
        best: dict[int, TrialState] = {}
        for run in self.state.ranked:
            if run.origin == "confirm":
                held = best.setdefault(rerun_of(run).trial, run)
                if self.lost_epochs(held) and not self.lost_epochs(run):
                    best[rerun_of(run).trial] = run
        return best
