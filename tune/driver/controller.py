"""The controller: it gives each free slot its next attempt, and sees each attempt to its end."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tune.driver.attempts import Attempt, Source
from tune.driver.exits import outcome_of
from tune.driver.repair import Repairs
from tune.driver.resume_check import ResumeCheck
from tune.driver.search import Search
from tune.driver.trainable_checks import GpuAdvice
from tune.driver.trials import Trials
from tune.protocol.messages import Exited
from tune.search.stop_reasons import DISK_FULL, StopReason

if TYPE_CHECKING:  # it loads the analysis, which the plan's preview has no time for
    from tune.driver.reruns import RerunTrials


class Controller:
    """Holds the table of running attempts. It knows nothing of processes: a backend calls it.

    The backend calls `start` when a slot is free, and passes the worker's messages to the attempt's
    `on_message`. If the attempt then `is_waiting`, it sends the worker the answer of its `decide`. It calls
    `on_exit` when all ranks are gone.

    Args:
        search: The sweep's trials.
        reruns: What follows the search in the same warm slots, under `confirm` or `audit`.
    """

    def __init__(self, search: Search, reruns: "RerunTrials | None" = None) -> None:
        self.search, self.record, self._reruns = search, search.record, reruns
        self.attempts: dict[int, Attempt] = {}
        # A free slot goes to the first of these that has something to start.
        self._sources: list[Source] = [Repairs(search), ResumeCheck(search), search]
        self._sources += [reruns, ResumeCheck(reruns)] if reruns else []
        self._ids = itertools.count()
        self._losses: Counter[tuple[str, Path]] = Counter()
        self._gpu_advice = GpuAdvice(self.record.config, search.checks.say, wanted=not search.is_single)

    @property
    def stop_reason(self) -> StopReason | None:
        """Why no more attempts start. A search that has spent its budget still gets its reruns."""
        return self._current.stop_reason

    @stop_reason.setter
    def stop_reason(self, reason: StopReason | None) -> None:
        self._current.stop_reason = reason

    @property
    def _current(self) -> Trials:
        return self._reruns if self._reruns and self._reruns.has_begun else self.search

    def num_ready(self) -> int:
        """How many attempts could start, were there slots for them."""
        return sum(source.num_ready(self.attempts.values()) for source in self._sources)

    def start(self, slot: int) -> Attempt | None:
        """The next attempt for a slot. None if there is none just now."""
        if not self.num_ready():
            return None
        had_new_trials = bool(self.search.queue.source)
        for source in self._sources:
            if attempt := source.start(slot, self.attempts.values()):
                attempt.job = replace(attempt.job, id=next(self._ids), kind=attempt.kind)
                self.attempts[attempt.job.id] = attempt
                return attempt
        # The space may have run out just now, which makes room for promotions.
        return self.start(slot) if had_new_trials and not self.search.queue.source else None

    def is_to_halt(self, attempt: Attempt) -> bool:
        """Whether it is to end after its present epoch."""
        return (self.stop_reason is not None and not attempt.outlasts_budget) or attempt.is_to_stop

    def on_exit(self, attempt: Attempt, exits: Sequence[Exited]) -> None:
        """Ends an attempt, given how its ranks have left, in the order of their times."""
        job = self.attempts.pop(attempt.job.id).job
        same_work = job.kind, job.files.folder.path
        losses = 0 if attempt.has_advanced else self._losses[same_work]
        outcome = outcome_of(exits, attempt.leave(exits), losses, stopping=self.stop_reason is not None)
        self._losses[same_work] = losses + (outcome.meaning == "lost")
        if job.kind == "trial":
            self._gpu_advice.on_exit(job.trial.number, exits[0])
        if outcome.meaning == "disk full":
            self.stop_reason = DISK_FULL
            attempt.abandon()
        else:
            attempt.on_outcome(outcome, exits)

    def close(self) -> None:
        """Records the end of the launch."""
        self._gpu_advice.close()
        for attempt in self.attempts.values():
            attempt.abandon()
        self._current.close()
