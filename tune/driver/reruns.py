"""A search and then its reruns, as one referee, so that the same warm slots serve both."""

import time
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tune.analysis.choice import chosen_checkpoint, owed
from tune.driver.controller import Controller
from tune.driver.shortcuts import Shortcuts
from tune.protocol import Exited, Job, Progress
from tune.search import outcome
from tune.search.queue import Queue
from tune.search.stop_reasons import StopReason
from tune.storage import checkpoints
from tune.storage.events import Closed, Ended, Event, Proposed, Trained
from tune.storage.record import Record
from tune.storage.recorder import Recorder
from tune.storage.reruns import Rerun, Reruns, rerun_of
from tune.storage.state import TrialState


class RerunQueue(Queue):
    def __init__(self, sweep: Record, reruns: Reruns) -> None:
        self._sweep, self._reruns = sweep, reruns
        self._record = reruns
        self.set_aside = set()
        self._retries, self._new = [], 0
        self._owed: list[Rerun] = []
        self._owed_after: int | None = None

    def __len__(self) -> int:
        return len(self._waiting())

    def take(self, without: Container[int] = (), promote: bool = True) -> TrialState | Proposed | None:
        return next((turn for turn in self._waiting() if turn.number not in without), None)

    def _waiting(self) -> list[TrialState | Proposed]:
        state = self._reruns.state
        if self._owed_after != len(state.finished):
            self._owed, self._owed_after = owed(self._sweep, self._reruns), len(state.finished)
        begun = {rerun_of(run): run for run in state.unfinished.values()}
        waiting: list[TrialState | Proposed] = []
        for rerun in self._owed:
            if (run := begun.get(rerun)) is None:
                params = self._sweep.state.trials[rerun.trial].params
                waiting.append(Proposed(len(state.trials), params, rerun.origin, rerun.trial, rerun.seed))
            elif run.status != "running" and run.number not in self.set_aside:
                waiting.append(run)
        return waiting


class RerunController(Controller):
    record: Reruns

    def __init__(
        self,
        sweep: Record,
        reruns: Reruns,
        workdir: Path,
        warn: Callable[[str], None],
        listener: Callable[[Event], None],
        shortcuts: Shortcuts,
    ) -> None:
        super().__init__(Recorder(reruns, listener), workdir, warn, shortcuts=shortcuts)
        self._sweep, self._queue = sweep, RerunQueue(sweep, reruns)

    @property
    def confirming(self) -> bool:
        return any(run.origin == "confirm" and run.status == "running" for run in self.record.state.trials)

    def open(self, launched_at: float) -> None:
        self.record.folder.path.mkdir(exist_ok=True)
        self.record.folder.journal.touch()
        super().open(launched_at)
        self._drop_checkpoints()

    def on_trial_exit(self, number: int, exits: Sequence[Exited]) -> None:
        if self.record.state.trials[number].origin == "test" and all(e.how == "returned" for e in exits):
            self._recorder.write(Trained(number, 1, exits[0].values, 0.0, last=True))
        super().on_trial_exit(number, exits)

    def close(self) -> None:
        self.record.reload()
        self._recorder.write(Closed("interrupted" if owed(self._sweep, self.record) else "completed"))

    def _job(self, trial: TrialState, from_start: bool) -> Job:
        rerun = rerun_of(trial)
        job = replace(super()._job(trial, from_start), seed=rerun.seed, repeats=rerun.trial)
        if rerun.origin != "test":
            return job
        kept = chosen_checkpoint(self._sweep, self.record)
        return replace(job, checkpoint=kept and kept.path, evaluating=True)

    def _end(self, ended: Ended) -> None:
        """A rerun that fails is a finding, and no reason to give up the others."""
        run = self.record.state.trials[ended.number]
        if ended.status == "completed" and run.score is None and run.origin != "test":
            ended = Ended(run.number, "failed", outcome.missing_metric(run))
        self._recorder.write(ended)
        self._drop_checkpoints()

    def _drop_checkpoints(self) -> None:
        kept = {run.number for run in self.record.best_confirmations().values()}
        for run in self.record.state.finished:
            if run.number not in kept:
                checkpoints.discard(self.record.folder.trial(run.number), run)


class Programme(Controller):
    """For a space with `confirm` or `audit`. The search is closed in its record before any rerun starts."""

    def __init__(
        self,
        recorder: Recorder,
        workdir: Path,
        warn: Callable[[str], None],
        retry_failed: bool = False,
        listener: Callable[[Reruns, Event], None] = lambda reruns, event: None,
        mlflow_uri: str | None = None,
    ) -> None:
        super().__init__(recorder, workdir, warn, retry_failed, mlflow_uri=mlflow_uri)
        self._reruns = reruns = Reruns(self.record)
        if retry_failed:
            reruns.void = {run.number for run in reruns.state.finished if run.status == "failed"}
        self._sequel = RerunController(
            self.record, reruns, workdir, warn, partial(listener, reruns), self._shortcuts
        )
        self._searching = True

    def check_budget(self) -> None:
        if self._searching:
            super().check_budget()

    def num_ready(self) -> int:
        """It counts reruns that cannot start yet, or their slots would be given back in the meantime."""
        if not self._searching:
            self.stop_reason = self.stop_reason or self._sequel.stop_reason
            return 0 if self.stop_reason else max(self._sequel.num_ready(), self._sequel.confirming)
        own, confirm, audit = super().num_ready(), self.config.confirm, self.config.audit
        if self.stop_reason and self.stop_reason.immediate:
            return own
        if own or self._is_training():
            return own + (confirm.top * confirm.seeds if confirm else 0) + (audit.trials if audit else 0)
        if self._queue.set_aside or not self.record.state.best:
            return 0
        # Trials that still wait are stopped when the search is closed, and may then be audited.
        return len(owed(self.record, self._reruns)) or bool(audit and self._queue.review())

    def fresh_workers_wanted(self) -> int:
        return super().fresh_workers_wanted() if self._searching else self._sequel.fresh_workers_wanted()

    def start(self, slot: int, used: bool = False) -> Job | None:
        if self._searching and ((job := super().start(slot, used)) or super().num_ready()):
            return job
        if self._searching and not self._is_training() and self.num_ready():
            super().close()
            self._recorder.write_summary()
            self._searching, self.stop_reason = False, None
            self._sequel.open(round(time.time(), 3))
        return None if self._searching or self.stop_reason else self._sequel.start(slot, used)

    def on_message(self, number: int, message: Progress) -> bool | None:
        return (super().on_message if self._searching else self._sequel.on_message)(number, message)

    def on_trial_exit(self, number: int, exits: Sequence[Exited]) -> None:
        (super().on_trial_exit if self._searching else self._sequel.on_trial_exit)(number, exits)
        if not self._searching:
            self._recorder.write_summary()  # which also takes the reruns so far to a bucket

    def on_worker_lost(self, number: int, cause: str) -> None:
        (super().on_worker_lost if self._searching else self._sequel.on_worker_lost)(number, cause)

    def fail(self, number: int, cause: str) -> None:
        (super().fail if self._searching else self._sequel.fail)(number, cause)

    def close(self) -> None:
        if self._searching:
            return super().close()
        self._sequel.close()
        if self._reruns.state.status != "completed":
            stop_reason = self.stop_reason or StopReason(
                "failed", f"Some reruns could not be resumed. See their logs in {self._reruns.folder.path}"
            )
            self._recorder.write(Closed(stop_reason.status, stop_reason.reason))
        return None

    def _is_training(self) -> bool:
        return bool(self._running)
