"""The trials that are still to start: interrupted ones first, then promotions, retries and new ones."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from typing import Protocol

from tune.protocol.messages import Decision
from tune.search.algorithms import Algorithms
from tune.search.outcome import as_event
from tune.search.proposer import Proposer, configurations, learnt_trials
from tune.search.samplers.base import NotYet, Params
from tune.search.sweep_view import SweepView
from tune.storage.events import Decided, Proposed
from tune.storage.record import Record
from tune.storage.trials import TrialState


class TrialSource(Protocol):
    """Where a queue gets its new trials: from the search, or from the reruns that a search is owed."""

    def __len__(self) -> int: ...

    def propose(self) -> TrialState | Proposed | None:
        """None if there is none just now. A proposal must be recorded before the next call."""

    def admit_no_more(self) -> None: ...

    def recount(self) -> None:
        """For when the budget has changed."""


class NewTrials:
    """A search's new trials: those added by hand, the retries of failed ones, probes, and the sampler's."""

    def __init__(
        self, record: Record, algorithms: Algorithms, retry_failed: bool, probes: list[Params]
    ) -> None:
        self._record, self._algorithms, self._probes = record, algorithms, probes
        self._single = record.header.kind == "single"
        trials = record.state.trials
        retried = {trial.retry_of for trial in trials}
        failed = [trial for trial in trials if trial.status == "failed" and trial.number not in retried]
        self._retries = failed if retry_failed or self._single else []
        self._new, self._admits = self._count_new(), True
        self._asked: Future[Proposed | None] | None = None

    def __len__(self) -> int:
        return len(self._added()) + len(self._retries) + self._new

    def propose(self) -> TrialState | Proposed | None:
        number = len(self._record.state.trials)
        # Trial 0 is the baseline's.
        for params in self._added() if number or not self._new else ():
            return Proposed(number, params, "added")
        if self._retries:
            failed = self._retries.pop(0)
            # In a sweep a failed trial has lost its checkpoints, so its retry is a new trial.
            return failed if self._single else Proposed(number, failed.params, "retry", failed.number)
        if self._probes and self._new:
            self._new -= 1
            return Proposed(number, self._probes.pop(0), "probe")
        try:
            proposed = self._sampled() if self._new else None
        except NotYet:
            return None
        self._new = self._new - 1 if proposed else 0
        return proposed

    def admit_no_more(self) -> None:
        self._retries, self._new, self._admits = [], 0, False

    def recount(self) -> None:
        self._new, self._admits = self._count_new(), True

    def _added(self) -> list[Params]:
        waiting = self._record.state.steering.to_propose if self._admits else []
        return [params for params in waiting if not self._record.config.rules.broken_by(params)]

    def _sampled(self) -> Proposed | None:
        """Raises NotYet while the sampler is at work."""
        submit = self._algorithms.sampling.submit
        asked = self._asked = self._asked or submit(lambda: self._proposer.propose())
        if not asked.done():
            raise NotYet
        self._asked, proposed = None, asked.result()
        if proposed and proposed.number != len(self._record.state.trials):
            raise NotYet  # a trial was added meanwhile
        return proposed and replace(proposed, time=round(time.time(), 3))

    @cached_property
    def _proposer(self) -> Proposer:
        record, algorithms = self._record, self._algorithms
        return Proposer(
            record.launched_config, algorithms.sampling.state, algorithms.sampler, learnt_trials(record)
        )

    def _count_new(self) -> int:
        config = self._record.config
        had = [trial for trial in self._record.state.trials if trial.origin not in ("retry", "added")]
        wanted = sys.maxsize // 2 if config.trials is None else config.trials - len(had)
        if (size := configurations(config)) is not None:
            # Trials from before a change of ranges or rules may lie outside the space, and use none of it up.
            sampled = [trial.params for trial in had if trial.origin == "sampled"]
            outside = sum(config.params.locate(p) is None or bool(config.rules.broken_by(p)) for p in sampled)
            inside = len(had) - outside
            wanted = min(wanted, size - inside)
        return max(0, wanted)


class Queue:
    """Orders the trials that can start, and asks the scheduler about the paused ones."""

    def __init__(self, record: Record, algorithms: Algorithms, source: TrialSource) -> None:
        self._record, self._algorithms, self.source = record, algorithms, source
        # Interrupted trials that this launch will not try again.
        self.set_aside: set[int] = set()

    def __len__(self) -> int:
        return len(self.interrupted) + len(self._promotions()) + len(self.source)

    @property
    def sweep(self) -> SweepView:
        return SweepView(self._record.state, no_more_trials=not self.source)

    @property
    def paused(self) -> list[TrialState]:
        return [trial for trial in self._record.state.unfinished.values() if trial.paused]

    @property
    def interrupted(self) -> list[TrialState]:
        unfinished = self._record.state.unfinished.values()
        idle = [trial for trial in unfinished if trial.status != "running" and not trial.paused]
        return [trial for trial in idle if trial.number not in self.set_aside]

    def review(self) -> list[tuple[TrialState, Decision]]:
        """The scheduler's present decision on each paused trial that it names."""
        paused = self.paused
        return [*self._algorithms.scheduler.review(paused, self.sweep)] if paused else []

    def next_promotion(self) -> Decided | None:
        return next(iter(self._promotions()), None)

    def take(
        self, promote: bool, waits: Callable[[TrialState], bool]
    ) -> TrialState | Decided | Proposed | None:
        """A trial to start. A promotion or a new trial must be recorded before the next call.

        Args:
            promote: Whether it may be a promotion.
            waits: Whether an interrupted trial cannot start yet.
        """
        if begun := next((trial for trial in self.interrupted if not waits(trial)), None):
            return begun
        return (self.next_promotion() if promote else None) or self.source.propose()

    def _promotions(self) -> list[Decided]:
        return [
            as_event(trial, decision) for trial, decision in self.review() if decision.action == "continue"
        ]
