"""What follows a search: the confirmation, the audit, and the one scoring on the test set."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

from tune.analysis.choice import chosen_checkpoint, owed
from tune.driver.attempts import Attempt
from tune.driver.exits import Standing
from tune.driver.repair import repair_due
from tune.driver.search import Search
from tune.driver.trials import TrialAttempt, Trials
from tune.protocol.messages import Exited
from tune.search.queue import Queue
from tune.search.stop_reasons import StopReason
from tune.storage import checkpoints
from tune.storage.events import Closed, Ended, Event, Proposed, Trained
from tune.storage.record import Record
from tune.storage.recorder import Recorder
from tune.storage.reruns import Rerun, Reruns, rerun_of


class OwedReruns:
    """The reruns that a search is still owed, as new trials for their queue."""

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


class RerunTrials(Trials):
    """The source of reruns. It closes the search in its record before the first one starts."""

    def __init__(
        self,
        search: Search,
        warn: Callable[[str], None],
        retry_failed: bool,
        listener: Callable[[Reruns, Event], None],
    ) -> None:
        self._search, self._reruns = search, Reruns(search.record)
        if retry_failed:
            self._reruns.void = {run.number for run in self._reruns.state.finished if run.status == "failed"}
        recorder = Recorder(self._reruns, partial(listener, self._reruns))
        settings = replace(search.jobs.settings, options={}, mlflow_uri=None)
        super().__init__(recorder, settings, warn, search.resuming)
        self.queue = Queue(self._reruns, self.algorithms, OwedReruns(search.record, self._reruns))

    def num_ready(self, running: Collection[Attempt]) -> int:
        """It counts reruns that cannot start yet, or their slots would be given back in the meantime."""
        search, sweep = self._search, self._search.record
        confirm, audit = sweep.config.confirm, sweep.config.audit
        if self.stop_reason or (search.stop_reason and search.stop_reason.immediate):
            return 0
        if self.has_begun:
            return max(
                len(self.queue), any(isinstance(one, Confirmation) for one in running)
            )  # then the test
        if not search.is_over(running) or repair_due(sweep):
            return (confirm.top * confirm.seeds if confirm else 0) + (audit.trials if audit else 0)
        if search.queue.set_aside or not sweep.state.best:
            return 0
        # Trials that are still paused are stopped when the search is closed, and may then be audited.
        return len(owed(sweep, self._reruns)) or bool(audit and search.queue.paused)

    def start(self, slot: int, running: Collection[Attempt]) -> Attempt | None:
        if self._search.is_over(running) and not repair_due(self._search.record) and self.num_ready(running):
            self._begin()
        if self.stop_reason or not self.has_begun or not (turn := self.take_turn(slot)):
            return None
        attempt = _KINDS[turn[0].origin](self, *turn)
        job = replace(attempt.job, trial=replace(attempt.job.trial, number=rerun_of(attempt.trial).trial))
        if isinstance(attempt, TestScoring):
            kept = chosen_checkpoint(self._search.record, self._reruns)
            files = replace(job.files, checkpoint=kept and kept.path)
            job = replace(job, trial=replace(job.trial, evaluating=True), files=files)
        attempt.job = job
        return attempt

    def end(self, ended: Ended, exits: Sequence[Exited] = ()) -> None:
        super().end(ended, exits)
        self._keep_the_best()

    def close(self) -> None:
        self.reference.clear()
        self._reruns.reload()
        unfinished = bool(owed(self._search.record, self._reruns))
        self.recorder.write(Closed("interrupted" if unfinished else "completed"))
        if unfinished:
            cause = f"Some reruns could not be resumed. See their logs in {self._reruns.folder.path}"
            reason = self.stop_reason or StopReason("failed", cause)
            self._search.recorder.write(Closed(reason.status, reason.reason))

    def _begin(self) -> None:
        self._search.close()
        self._reruns.folder.path.mkdir(exist_ok=True)
        self._reruns.folder.journal.touch()
        self.open(round(time.time(), 3))
        self.stop_reason = self.stop_reason or self.resuming.endless_restart()
        # An earlier launch may have begun reruns that the search, extended since, is no longer owed.
        wanted, begun = owed(self._search.record, self._reruns), self._reruns.state.unfinished.values()
        self.queue.set_aside |= {run.number for run in begun if rerun_of(run) not in wanted}
        self._keep_the_best()

    def _keep_the_best(self) -> None:
        kept = {run.number for run in self._reruns.best_confirmations().values()}
        for run in self._reruns.state.finished:
            for training in run.trainings if run.number not in kept else ():
                checkpoints.discard(self._reruns.folder_of(run, training), training)
        # This also takes the reruns so far to a bucket.
        self._search.recorder.write_summary(self._search.record.summary(), wait=False)


class Confirmation(TrialAttempt):
    """Trains a finalist's parameters on a fresh seed."""

    kind = "confirmation"


class Audit(TrialAttempt):
    """Trains a stopped trial's parameters to the end."""

    kind = "audit"


class TestScoring(TrialAttempt):
    """Evaluates the chosen checkpoint. What it reports is recorded as its only epoch."""

    kind = "test"

    def leave(self, exits: Sequence[Exited]) -> Standing:
        if all(exited.how == "returned" for exited in exits):
            self._trials.recorder.write(Trained(self.trial.number, 1, exits[0].values, 0.0, last=True))
        return replace(super().leave(exits), resumed=False)  # it has no start to be tried from


_KINDS: dict[str, type[TrialAttempt]] = {"confirm": Confirmation, "audit": Audit, "test": TestScoring}
