"""The trials that are still to start: interrupted ones first, then promotions, retries and new ones."""

import sys
from collections.abc import Container
from functools import cached_property

from tune.search.proposer import Proposer, configurations
from tune.search.schedulers import asha
from tune.storage.events import Decided, Proposed
from tune.storage.record import Record
from tune.storage.state import TrialState


class Queue:
    def __init__(self, record: Record, retry_failed: bool) -> None:
        self._record = record
        self._single = record.header.kind == "single"
        trials = record.state.trials
        retried = {trial.retry_of for trial in trials}
        failed = [trial for trial in trials if trial.status == "failed" and trial.number not in retried]
        self._retries = failed if retry_failed or self._single else []
        self._new = self._count_new()
        # Interrupted trials that this launch will not try again.
        self.set_aside: set[int] = set()

    def __len__(self) -> int:
        return len(self._interrupted()) + len(self._promotions()) + len(self._retries) + self._new

    @property
    def no_more_trials(self) -> bool:
        return not self._retries and not self._new

    def admit_no_more(self) -> None:
        self._retries, self._new = [], 0

    def review(self) -> list[Decided]:
        settings = self._record.config.asha
        return asha.review(self._record.state, settings, self.no_more_trials) if settings else []

    def next_promotion(self) -> Decided | None:
        return next(iter(self._promotions()), None)

    def take(
        self, without: Container[int] = (), promote: bool = True
    ) -> TrialState | Decided | Proposed | None:
        """A trial to go on with. A promotion or a new trial must be recorded before the next call."""
        if begun := [trial for trial in self._interrupted() if trial.number not in without]:
            return begun[0]
        if promote and (promotion := self.next_promotion()):
            return promotion
        if self._retries:
            failed = self._retries.pop(0)
            # In a sweep a failed trial has lost its checkpoints, so its retry is a new trial.
            number = len(self._record.state.trials)
            return failed if self._single else Proposed(number, failed.params, "retry", failed.number)
        proposed = self._proposer.propose() if self._new else None
        self._new = self._new - 1 if proposed else 0
        return proposed

    @cached_property
    def _proposer(self) -> Proposer:
        return Proposer(self._record.config, self._record.state)

    def _interrupted(self) -> list[TrialState]:
        unfinished = self._record.state.unfinished.values()
        return [
            t for t in unfinished if t.status != "running" and not (t.paused or t.number in self.set_aside)
        ]

    def _promotions(self) -> list[Decided]:
        return [decision for decision in self.review() if decision.continues]

    def _count_new(self) -> int:
        config = self._record.config
        had = [trial for trial in self._record.state.trials if trial.origin != "retry"]
        wanted = sys.maxsize // 2 if config.trials is None else config.trials - len(had)
        if (size := configurations(config)) is not None:
            # Trials from before a change of ranges may lie outside the space, and use none of it up.
            inside = sum(
                trial.origin != "sampled" or config.params.locate(trial.params) is not None for trial in had
            )
            wanted = min(wanted, size - inside)
        return max(0, wanted)
