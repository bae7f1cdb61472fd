"""The search: the sweep's own trials, under its budget and its steering."""

import time
from collections.abc import Callable, Collection, Sequence

from tune.driver.attempts import Attempt
from tune.driver.jobs import JobSettings
from tune.driver.trials import TrialAttempt, Trials
from tune.protocol.messages import EpochDone, Exited
from tune.search import stop_reasons
from tune.search.early_failures import EarlyFailures
from tune.search.effects import Effects
from tune.search.queue import NewTrials, Queue
from tune.search.stop_reasons import StopReason
from tune.storage import inbox
from tune.storage.events import Closed, Ended, Steered
from tune.storage.recorder import Recorder
from tune.storage.trials import TrialState


class Search(Trials):
    """The source of the sweep's trials. With `retry_failed`, the parameters of failed ones run again."""

    def __init__(
        self,
        recorder: Recorder,
        settings: JobSettings,
        warn: Callable[[str], None],
        retry_failed: bool = False,
    ) -> None:
        super().__init__(recorder, settings, warn)
        self._failures = EarlyFailures(self.record)
        self._effects = Effects(self.record.config)
        new_trials = NewTrials(self.record, self.algorithms, retry_failed, self._failures.probes)
        self.queue = Queue(self.record, self.algorithms, new_trials)
        self._began = time.monotonic() - self.record.state.seconds
        self.is_closed = False

    @property
    def seconds(self) -> float:
        """The sweep's time over all launches."""
        return time.monotonic() - self._began

    def open(self, launched_at: float, requests: Sequence[Steered] = ()) -> None:
        super().open(launched_at, requests)
        self.take_requests()
        self._stop_paused()
        self._failures.reset()
        self.stop_reason = self.stop_reason or self.resuming.endless_restart()

    def take_requests(self) -> None:
        """Records what `tune.steer` has left in the folder, and acts on it. Reruns cannot be steered."""
        paths = [] if self.is_closed else inbox.files(self.record.folder)
        if paths and (requests := self.record.waiting_requests(paths)):
            self.recorder.write(*requests)
            if self.stop_reason and not self.stop_reason.immediate:
                self.stop_reason = None  # a budget that is still spent says so again
            self.queue.source.recount()
            for trial in list(self.record.state.unfinished.values()):
                if trial.stop_requested and trial.status != "running":
                    self._settle(trial)
        for path in paths:
            path.unlink(missing_ok=True)

    def check_budget(self) -> None:
        if self.stop_reason is None:
            self.stop_reason = stop_reasons.budget_spent(self.record.config, self.record.state, self.seconds)

    def num_ready(self, running: Collection[Attempt] = ()) -> int:
        self.check_budget()
        config, state = self.record.config, self.record.state
        if state.steering.finishing or (stop_reasons.out_of_time(config, self.seconds) and state.done):
            self.queue.source.admit_no_more()
        return 0 if self.stop_reason or self.is_closed else len(self.queue)

    def is_over(self, running: Collection[Attempt]) -> bool:
        """Whether it has run out of trials or of budget, so that its winner is known, and is still open."""
        if running or self.is_closed or self.num_ready():
            return False
        return not (self.stop_reason and self.stop_reason.immediate)

    def start(self, slot: int, running: Collection[Attempt]) -> Attempt | None:
        if not (self.stop_reason or self.is_closed) and len(self.queue):
            self.stop_reason = self.jobs.check_script()
        if self.stop_reason or self.is_closed or not (turn := self.take_turn(slot)):
            return None
        attempt = TrialAttempt(self, *turn)
        is_observed = attempt.job.check.observe_from is not None and not self.reference.under_way
        if is_observed and attempt.job.epochs.replaces and not self.resuming.lost_names:
            self.reference.expect_from(attempt)
        return attempt

    def record_epoch(self, trial: TrialState, done: EpochDone) -> None:
        super().record_epoch(trial, done)
        self._failures.on_epoch(trial)
        self.check_budget()

    def end(self, ended: Ended, exits: Sequence[Exited] = ()) -> None:
        """Also ends the sweep, once its failures have proved not to depend on the parameters."""
        trial = self.record.state.trials[ended.number]
        lacks_score = self._lacks_score(trial, ended) or any(exited.no_metric for exited in exits)
        super().end(ended, exits)
        goes_on = ended.status == "waiting" or (ended.status == "completed" and not trial.finished)
        if lacks_score:
            reported = [name for done in trial.epochs for name in done.values]
            self._failures.on_no_score(trial, reported + [name for one in exits for name in one.printed])
        elif not (goes_on or trial.status == "rejected" or trial.stop_requested):
            self._failures.on_end(trial, self.checks.read_a_parameter(trial, exits))
        if not self.is_single and self.num_ready():
            self.stop_reason = self._failures.verdict()
        if not self.is_single and any(exited.ends_sweep for exited in exits):
            self.stop_reason = StopReason(
                "failed", f"The error of trial {trial.number} concerns every trial."
            )
        if self.record.config.command and (warning := self._effects.warning_after(trial)):
            self.checks.say(warning)

    def close(self) -> None:
        """Stops the trials that are still paused, unless the sweep was cut short, and records its end."""
        state = self.record.state
        self.checks.name_unread()
        self.reference.clear()
        if self.stop_reason is None and self.queue.set_aside:
            self.stop_reason = stop_reasons.unresumable([state.trials[n] for n in self.queue.set_aside])
        if self.stop_reason is None or not self.stop_reason.immediate:
            self.queue.source.admit_no_more()
            self._stop_paused(for_good=True)
            self.algorithms.sampling.finish()
        has_trained = self.is_single and all(trial.status == "completed" for trial in state.trials)
        has_won = state.best or has_trained
        reason = self.stop_reason or (StopReason("completed") if has_won else stop_reasons.no_winner(state))
        self.recorder.write(Closed(reason.status, reason.reason))
        self.is_closed = True
