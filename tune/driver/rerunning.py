"""Referees the runs that follow a search: the confirmation, the audit, and the test set's one scoring."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from pathlib import Path

from tune.answers.decision import chosen_checkpoint, owed
from tune.driver.referee import Referee
from tune.driver.shortcuts import Shortcuts
from tune.messages import Exited, Job
from tune.record import checkpoints
from tune.record.events import Closed, Ended, Event, Proposed, Trained
from tune.record.record import Record
from tune.record.recorder import Recorder
from tune.record.reruns import Rerun, Reruns, rerun_of
from tune.record.state import TrialState
from tune.search import outcome
from tune.search.queue import Queue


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


class RerunReferee(Referee):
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

    def conclude(self, number: int, exits: Sequence[Exited]) -> None:
        if self.record.state.trials[number].origin == "test" and all(e.how == "returned" for e in exits):
            self._recorder.write(Trained(number, 1, exits[0].values, 0.0, last=True))
        super().conclude(number, exits)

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
