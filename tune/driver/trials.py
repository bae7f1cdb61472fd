"""The trials of one record: how each is started, what its epochs lead to, and how it ends."""

from collections.abc import Callable, Sequence

from tune.driver.attempts import Attempt
from tune.driver.exits import Outcome, Standing
from tune.driver.jobs import JobBuilder, JobSettings
from tune.driver.reference import Reference
from tune.driver.resuming import Resuming
from tune.driver.retraining import Continuation, Retraining, as_event, loss_warning
from tune.driver.trainable_checks import TrainableChecks
from tune.protocol.messages import (
    CONTINUE,
    Decision,
    EpochDone,
    Exited,
    FilesSaved,
    Progress,
    StepsLogged,
    Warned,
)
from tune.search import outcome as endings
from tune.search.algorithms import Algorithms
from tune.search.queue import Queue
from tune.search.stop_reasons import StopReason
from tune.storage.events import Ended, Launched, Proposed, Saved, Started, Steered
from tune.storage.explanations import BY_REQUEST
from tune.storage.recorder import Recorder
from tune.storage.steps import StepWriter
from tune.storage.trials import TrialState


class Trials:
    """What the search and its reruns have in common. Each has a record of its own, and sets `queue`.

    Args:
        recorder: Writes the journal.
        settings: What every job is given.
        warn: Shows a warning to the user.
        search_resuming: For the reruns, what the search knows of resumes.
    """

    queue: Queue

    def __init__(
        self,
        recorder: Recorder,
        settings: JobSettings,
        warn: Callable[[str], None],
        search_resuming: Resuming | None = None,
    ) -> None:
        self.recorder, self.record = recorder, recorder.record
        self.is_single = self.record.header.kind == "single"
        self.has_begun = False
        self.stop_reason: StopReason | None = None
        # The trials whose first epoch was trained by this launch, and so with the present code.
        self.begun_here: set[int] = set()
        self.checks = TrainableChecks(self.record.config, warn)
        self.resuming = Resuming(recorder, self.checks.say, search_resuming)
        self.algorithms = Algorithms(self.record, settings.workdir)
        self.reference = Reference(self.record.folder, self.resuming)
        self.jobs = JobBuilder(self.record, settings, self.resuming, self.reference, self.checks)

    def open(self, launched_at: float, requests: Sequence[Steered] = ()) -> None:
        """Takes over the record, and finishes what a crash left between an epoch and its effects."""
        self.recorder.write(Launched(time=launched_at), *requests)
        self.has_begun = True
        for trial in list(self.record.state.unfinished.values()):
            self._settle(trial)

    def close(self) -> None:
        raise NotImplementedError

    def take_turn(self, slot: int) -> tuple[TrialState, bool] | None:
        """Records the start of the queue's next trial. Returns it, and whether it begins again."""
        turn = self.queue.take(promote=not self.reference.under_way, waits=self.resuming.awaits_check)
        if turn is None:
            return None
        known = None if isinstance(turn, Proposed) else self.record.state.trials[turn.number]
        from_start = known is not None and self.resuming.starts_again(known)
        if known and not known.between_repeats and (lost := loss_warning(self.record, known, known.training)):
            self.checks.say(lost)
        if not (known and known.epochs):
            self.begun_here.add(turn.number)
        started = Started(turn.number, slot, from_start, known.repeats_done if known else 0)
        self.recorder.write(*([started] if isinstance(turn, TrialState) else [turn, started]))
        return self.record.state.trials[turn.number], from_start

    def record_epoch(self, trial: TrialState, done: EpochDone) -> None:
        self.recorder.write(as_event(trial.number, done, trial.training.repeat))
        self.resuming.on_success(trial.number)
        self.checks.after_epoch(trial)
        self.checks.after_checkpoint(done, self.record.folder_of(trial).epoch_checkpoint(done.epoch))

    def ask_scheduler(self, trial: TrialState) -> Decision:
        decision = self.algorithms.scheduler.on_epoch(trial, self.queue.sweep)
        if trial.stop_requested:
            decision = Decision("stop", BY_REQUEST)
        elif trial.is_unjudged:
            return CONTINUE
        if decision.action != "pause":  # a paused trial has no decision yet
            self.recorder.write(endings.as_event(trial, decision))
        return decision

    def end(self, ended: Ended, exits: Sequence[Exited] = ()) -> None:
        """Records that a trial has left its slot or its place in the queue. `exits` are a failure's."""
        trial = self.record.state.trials[ended.number]
        if self._lacks_score(trial, ended):
            ended = Ended(trial.number, "failed", endings.missing_metric(trial))
        self.recorder.write(ended)
        if trial.finished:
            self.algorithms.on_trial_end(trial, self.queue.sweep)
        if ended.status == "waiting":
            self._stop_paused()
        elif ended.status == "completed" and not trial.finished:  # it has more repeats to train
            self._settle(trial)

    def _lacks_score(self, trial: TrialState, ended: Ended) -> bool:
        needs_one = ended.status == "completed" and not self.is_single and trial.origin != "test"
        return needs_one and not trial.training.running_score.is_whole

    def _settle(self, trial: TrialState) -> None:
        """Takes the decisions that are open on a trial which is not running."""
        if trial.finished:  # settling another one may have stopped it
            return
        if trial.undecided:
            self.ask_scheduler(trial)
        if (trial.stop_requested or not trial.paused) and (ended := endings.on_leaving(trial)):
            self.queue.set_aside.discard(trial.number)
            self.end(ended)

    def _stop_paused(self, for_good: bool = False) -> None:
        decisions = {trial.number: decision for trial, decision in self.queue.review()}
        if for_good:
            unnamed = (trial.number for trial in self.queue.paused if trial.number not in decisions)
            decisions |= dict.fromkeys(unnamed, Decision("stop", "it was still paused at the end"))
        for number, decision in decisions.items():
            if decision.action == "stop" or (for_good and decision.action == "pause"):
                trial = self.record.state.trials[number]
                self.recorder.write(endings.as_event(trial, decision), Ended(number, "stopped"))
                self.algorithms.on_trial_end(trial, self.queue.sweep)


class TrialAttempt(Attempt):
    """Trains a trial until it ends, is paused or is interrupted, and records its epochs."""

    kind = "trial"

    def __init__(self, trials: Trials, trial: TrialState, from_start: bool) -> None:
        self._trials, self.trial, self._at_rung = trials, trial, False
        again = from_start and trial.training.epochs
        self._retraining: Retraining | Continuation | None = None
        if again:
            self._retraining = Retraining(trials.recorder, trial, trial.training)
        folder = self._retraining.folder if self._retraining else trials.record.folder_of(trial)
        self._steps = StepWriter(folder.new_steps if again else folder.steps)
        super().__init__(trials.jobs.build(trial, from_start))
        if self.job.files.goes_on and trial.training.epochs:
            self._retraining = Continuation(trials.recorder, trial)

    @property
    def is_to_stop(self) -> bool:
        return self.trial.stop_requested

    def on_message(self, message: Progress) -> None:
        trials, trial = self._trials, self.trial
        if isinstance(message, Warned):
            trials.checks.say(message.text, message.topic)
        elif isinstance(message, StepsLogged):
            self._steps.add(message.points)
        elif isinstance(message, FilesSaved):
            # Only a command that can resume is any further for them. A restart's are not recorded yet.
            if trials.record.config.resume_args is not None and not isinstance(self._retraining, Retraining):
                trials.recorder.write(Saved(trial.number, message.is_progress))
                self.has_advanced |= message.is_progress
        elif not isinstance(message, EpochDone):
            trials.reference.on_message(self, message)
        elif self._retraining:
            self._retraining.add(message)
            if self._retraining.has_caught_up:
                self._replace(self._retraining)
        else:
            trials.record_epoch(trial, message)
            self.has_advanced = True
            if trial.pending_rung is not None and not endings.settled(trial) and not trials.is_single:
                self.is_waiting = self._at_rung = True

    def decide(self) -> Decision:
        """At a rung it is the scheduler's answer."""
        at_rung, self.is_waiting, self._at_rung = self._at_rung, False, False
        return self._trials.ask_scheduler(self.trial) if at_rung else CONTINUE

    def leave(self, exits: Sequence[Exited]) -> Standing:
        # Trained again, a command that is not deterministic may end before its recorded epochs do.
        has_returned = exits[0].how == "returned" and not any(exited.error for exited in exits)
        if has_returned and self._retraining and self._retraining.training.epochs:
            self._replace(self._retraining)
        self.decide()  # its worker may have died while it waited
        self._trials.reference.on_exit(self)
        self._trials.checks.after_attempt(self.job.trial.number, exits)
        settled, goes_on = endings.on_leaving(self.trial), self.job.files.goes_on
        if settled is None and has_returned and self.trial.objective.ends_by_exit:
            settled = Ended(self.trial.number, "completed")
        return Standing(
            settled=settled,
            stop_requested=self.trial.stop_requested,
            resumed=self.job.files.checkpoint is not None
            or (goes_on and not any(e.ends_sweep for e in exits)),
            has_checkpoint=bool(self.trial.training.resume_epoch),
            was_paused=bool(self.trial.paused_at),
            # A command may have been interrupted before its first checkpoint.
            is_single=self._trials.is_single and not (goes_on and exits[0].in_setup),
        )

    def on_outcome(self, outcome: Outcome, exits: Sequence[Exited]) -> None:
        trials, number, error = self._trials, self.trial.number, outcome.error
        match outcome.meaning:
            case "returned":
                trials.resuming.on_success(number)
            case "did nothing":
                trials.checks.say(
                    "A trainable that returns before it has trained or reported anything is taken to reject "
                    "its configuration. To say why, call trial.reject(reason)."
                )
            case "lost too often" if self.job.epochs.replaces:
                error = f"{error}.\n{trials.resuming.advice(self.trial)}"
            case "state lost":
                trials.resuming.on_lost_state(number, exits[0].lost)
            case "resume failed":
                trials.resuming.retry(number, str(error))
                error = f"it is tried again from the start: {error}"
            case "set-up failed":
                trials.queue.set_aside.add(number)
        has_died = any(exited.how == "died" for exited in exits)  # and so has not said what it read
        has_told = outcome.meaning in ("returned", "halted") and not has_died
        unread = trials.checks.unread_by(self.trial, exits) if has_told else None
        seeds, unscored = exits[0].seeds, exits[0].unscored
        ended = Ended(number, outcome.status, error, outcome.traceback, seeds, unscored, unread)
        if outcome.meaning in ("lost", "state lost", "resume failed"):
            trials.recorder.write(ended)  # it only goes back into the queue
        else:
            trials.end(ended, exits if outcome.meaning in ("failed", "set-up failed") else ())
        if has_told and outcome.status != "interrupted":
            trials.checks.after_trial(self.trial)

    def _replace(self, retraining: Retraining | Continuation) -> None:
        retraining.replace()
        self._retraining, self._steps = None, StepWriter(retraining.folder.steps)
