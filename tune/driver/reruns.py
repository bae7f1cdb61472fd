"""Runs a search and then its reruns: the confirmation, the audit, and the one scoring on the test set."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tune.analysis.choice import chosen_checkpoint, owed
from tune.config import SweepConfig
from tune.driver.controller import Controller
from tune.driver.jobs import JobSettings
from tune.protocol import Decision, Exited, Job, Progress
from tune.search.stop_reasons import StopReason
from tune.storage import checkpoints
from tune.storage.events import Closed, Event, Proposed, Steered, Trained
from tune.storage.record import Record
from tune.storage.recorder import Recorder
from tune.storage.reruns import Rerun, Reruns, rerun_of


class OwedReruns:
    """The source of trials for the reruns' controller."""

    def __init__(self, sweep: Record, reruns: Reruns) -> None:
        self._sweep, self._reruns = sweep, reruns
        self._owed: list[Rerun] = []
        self._owed_after: int | None = None

    def __len__(self) -> int:
        return len(self._not_begun())

    def propose(self) -> Proposed | None:
        for rerun in self._not_begun():
            params = self._sweep.state.trials[rerun.trial].params
            return Proposed(len(self._reruns.state.trials), params, rerun.origin, rerun.trial, rerun.seed)
        return None

    def admit_no_more(self) -> None:
        """Reruns have no budget."""

    def recount(self) -> None:
        """Nor can they be steered."""

    def _not_begun(self) -> list[Rerun]:
        state = self._reruns.state
        if self._owed_after != len(state.finished):
            self._owed, self._owed_after = owed(self._sweep, self._reruns), len(state.finished)
        begun = {rerun_of(run) for run in state.unfinished.values()}
        return [rerun for rerun in self._owed if rerun not in begun]


class SearchThenReruns:
    """Two controllers that look like one to an executor, so that the same warm slots serve both.

    The search is closed in its record before any rerun starts.
    """

    def __init__(
        self,
        search: Controller,
        recorder: Recorder,
        settings: JobSettings,
        warn: Callable[[str], None],
        retry_failed: bool,
        listener: Callable[[Reruns, Event], None],
    ) -> None:
        self._search, self._recorder = search, recorder
        self.record = search.record
        self.resuming, self.algorithms = search.resuming, search.algorithms
        self._reruns = reruns = Reruns(self.record)
        if retry_failed:
            reruns.void = {run.number for run in reruns.state.finished if run.status == "failed"}
        self._rerun_recorder = Recorder(reruns, partial(listener, reruns))
        self._sequel = Controller(
            self._rerun_recorder,
            JobSettings(settings.workdir),
            warn,
            source=OwedReruns(self.record, reruns),
            search_resuming=search.resuming,
        )
        self._active = search

    @property
    def config(self) -> SweepConfig:
        return self._search.config

    @property
    def seconds(self) -> float:
        return self._search.seconds

    @property
    def stop_reason(self) -> StopReason | None:
        return self._active.stop_reason

    @stop_reason.setter
    def stop_reason(self, reason: StopReason | None) -> None:
        self._active.stop_reason = reason

    def open(self, launched_at: float, requests: Sequence[Steered] = ()) -> None:
        self._search.open(launched_at, requests)

    def take_requests(self) -> None:
        self._active.take_requests()

    def is_to_stop(self, number: int) -> bool:
        return self._active.is_to_stop(number)

    def is_to_halt(self, number: int) -> bool:
        return self._active.is_to_halt(number)

    def close(self) -> None:
        if self._active is self._search:
            self._search.close()
            return
        self._reruns.reload()
        unfinished = bool(owed(self.record, self._reruns))
        self._rerun_recorder.write(Closed("interrupted" if unfinished else "completed"))
        if unfinished:
            reason = self.stop_reason or StopReason(
                "failed", f"Some reruns could not be resumed. See their logs in {self._reruns.folder.path}"
            )
            self._recorder.write(Closed(reason.status, reason.reason))

    def check_budget(self) -> None:
        self._active.check_budget()

    def num_ready(self) -> int:
        """It counts reruns that cannot start yet, or their slots would be given back in the meantime."""
        ready, confirm, audit = self._active.num_ready(), self.config.confirm, self.config.audit
        if self.stop_reason and self.stop_reason.immediate:
            return ready
        if self._active is self._sequel:
            runs = (self._reruns.state.trials[number] for number in self._sequel.running)
            return max(ready, any(run.origin == "confirm" for run in runs))  # the test follows them
        if ready or self._search.running:
            return ready + (confirm.top * confirm.seeds if confirm else 0) + (audit.trials if audit else 0)
        if self._search.queue.set_aside or not self.record.state.best:
            return 0
        # Trials that are still paused are stopped when the search is closed, and may then be audited.
        return len(owed(self.record, self._reruns)) or bool(audit and self._search.queue.paused)

    def start(self, slot: int) -> Job | None:
        if self._active is self._search:
            if (job := self._search.start(slot)) or self._search.num_ready():
                return job
            if self._search.running or not self.num_ready():
                return None
            self._begin_reruns()
        job = self._sequel.start(slot)
        return job and self._as_rerun(job)

    def on_message(self, number: int, message: Progress) -> None:
        self._active.on_message(number, message)

    def is_waiting(self, number: int) -> bool:
        return self._active.is_waiting(number)

    def decide(self, number: int) -> Decision:
        return self._active.decide(number)

    def on_trial_exit(self, number: int, exits: Sequence[Exited]) -> None:
        is_test = self._active is self._sequel and self._reruns.state.trials[number].origin == "test"
        if is_test and all(exited.how == "returned" for exited in exits):
            self._rerun_recorder.write(Trained(number, 1, exits[0].values, 0.0, last=True))
        self._active.on_trial_exit(number, exits)
        self._after_job()

    def on_worker_lost(self, number: int, cause: str) -> None:
        self._active.on_worker_lost(number, cause)
        self._after_job()

    def fail(self, number: int, cause: str) -> None:
        self._active.fail(number, cause)
        self._after_job()

    def _begin_reruns(self) -> None:
        self._search.close()
        self._reruns.folder.path.mkdir(exist_ok=True)
        self._reruns.folder.journal.touch()
        self._active = self._sequel
        self._sequel.open(round(time.time(), 3))
        # An earlier launch may have begun reruns that the search, extended since, is no longer owed.
        wanted = owed(self.record, self._reruns)
        stale = (run for run in self._reruns.state.unfinished.values() if rerun_of(run) not in wanted)
        self._sequel.queue.set_aside |= {run.number for run in stale}
        self._after_job()

    def _as_rerun(self, job: Job) -> Job:
        rerun = rerun_of(self._reruns.state.trials[job.number])
        job = replace(job, rerun_of=rerun.trial)
        if rerun.origin != "test":
            return job
        kept = chosen_checkpoint(self.record, self._reruns)
        return replace(job, checkpoint=kept and kept.path, evaluating=True)

    def _after_job(self) -> None:
        if self._active is self._sequel:
            kept = {run.number for run in self._reruns.best_confirmations().values()}
            for run in self._reruns.state.finished:
                if run.number not in kept:
                    for training in run.trainings:
                        checkpoints.discard(self._reruns.folder_of(run, training), training)
            self._recorder.write_summary(wait=False)  # which also takes the reruns so far to a bucket


AnyController = Controller | SearchThenReruns
