"""The controller: it starts jobs, asks the scheduler about them, and records how each trial ends."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from tune.config import SweepConfig
from tune.driver.gpu_advice import GpuAdvice
from tune.driver.jobs import JobBuilder, JobSettings
from tune.driver.resume_check import CHECK, ResumeCheck
from tune.driver.resuming import Resuming
from tune.driver.retraining import REPAIR, Retraining, as_event, loss_warning, repair_due
from tune.driver.trainable_checks import TrainableChecks
from tune.protocol import CONTINUE, Decision, EpochDone, Exited, Job, Progress, StepsLogged, Warned
from tune.search import outcome, stop_reasons
from tune.search.algorithms import Algorithms
from tune.search.early_failures import EarlyFailures
from tune.search.queue import NewTrials, Queue, TrialSource
from tune.search.stop_reasons import StopReason
from tune.storage import inbox
from tune.storage.events import Closed, Ended, Launched, Proposed, Started, Steered
from tune.storage.explanations import BY_REQUEST
from tune.storage.recorder import Recorder
from tune.storage.steps import StepWriter
from tune.storage.trials import Training, TrialState

# How often a trial's workers may die without an epoch in between.
MOST_LOSSES = 3
DISK_FULL = StopReason(
    "failed", "The disk is full. Make room, then resume: nothing that was recorded is lost."
)


def _is_trial(number: int) -> bool:
    return number not in (CHECK, REPAIR)


class Controller:
    """Runs the trials of one record. It knows nothing of processes: an executor calls it.

    The executor asks `start` for a job when a slot is free, and passes the worker's messages to
    `on_message`. If the worker then `is_waiting`, it sends it the answer of `decide`. It ends each job with
    `on_trial_exit`, `on_worker_lost` or `fail`.

    Args:
        recorder: Writes the journal.
        settings: What every job is given.
        warn: Shows a warning to the user.
        retry_failed: Whether the parameters of failed trials are run again.
        source: Gives new trials in place of the sampler. Their failures then never end the sweep.
        search_resuming: For the reruns, what the search knows of resumes.
    """

    def __init__(
        self,
        recorder: Recorder,
        settings: JobSettings,
        warn: Callable[[str], None],
        retry_failed: bool = False,
        source: TrialSource | None = None,
        search_resuming: Resuming | None = None,
    ) -> None:
        self.record = recorder.record
        self.stop_reason: StopReason | None = None
        self._checks = TrainableChecks(self.config, warn)
        self.resuming = Resuming(recorder, self._checks.say, search_resuming)
        self.algorithms = Algorithms(self.record, settings.workdir)
        self._recorder, self._is_search = recorder, source is None
        self._failures = EarlyFailures(self.record)
        if source is None:
            source = NewTrials(self.record, self.algorithms, retry_failed, self._failures.probes)
        self.queue = Queue(self.record, self.algorithms, source)
        self._single = self.record.header.kind == "single"
        self._gpu_advice = GpuAdvice(self.config, warn, wanted=self._is_search and not self._single)
        self._resume_check = ResumeCheck(self.record.folder, self.resuming)
        self._jobs = JobBuilder(self.record, settings, self.resuming, self._resume_check, self._checks)
        self._began = time.monotonic() - self.record.state.seconds
        self.running: dict[int, Job] = {}
        # The jobs whose workers wait for an answer, and those of them that stand at a rung.
        self._waiting: set[int] = set()
        self._at_rung: set[int] = set()
        self._steps: dict[int, StepWriter] = {}
        self._losses: Counter[int] = Counter()
        self._retrainings: dict[int, Retraining] = {}
        self._begun_in_this_launch: set[int] = set()

    @property
    def config(self) -> SweepConfig:
        return self.record.config

    @property
    def seconds(self) -> float:
        """The sweep's time over all launches."""
        return time.monotonic() - self._began

    def open(self, launched_at: float, requests: Sequence[Steered] = ()) -> None:
        """Takes over the record, and finishes what a crash left between an epoch and its effects."""
        self._recorder.write(Launched(time=launched_at), *requests)
        for trial in list(self.record.state.unfinished.values()):
            self._settle(trial)
        self.take_requests()
        self._stop_paused()
        self._failures.reset()
        self.stop_reason = self.stop_reason or self.resuming.endless_restart()

    def take_requests(self) -> None:
        """Records what `tune.steer` has left in the folder, and acts on it."""
        paths = inbox.files(self.record.folder)
        if paths and (requests := self.record.waiting_requests(paths)):
            self._recorder.write(*requests)
            if self.stop_reason and not self.stop_reason.immediate:
                self.stop_reason = None  # a budget that is still spent says so again
            self.queue.source.recount()
            for trial in list(self.record.state.unfinished.values()):
                if trial.stop_requested and trial.number not in self.running:
                    self._settle(trial)
        for path in paths:
            path.unlink(missing_ok=True)

    def is_to_stop(self, number: int) -> bool:
        """Whether `tune.steer` has asked for a running job's end."""
        return _is_trial(number) and self.record.state.trials[number].stop_requested

    def is_to_halt(self, number: int) -> bool:
        """Whether a running job is to end after its present epoch. A repair outlasts the budget."""
        return (self.stop_reason is not None and number != REPAIR) or self.is_to_stop(number)

    def close(self) -> None:
        """Stops the trials that are still paused, unless the sweep was cut short, and records its end."""
        self._checks.name_unread()
        self._gpu_advice.close()
        self._resume_check.clear()
        if repair := self._retrainings.pop(REPAIR, None):
            repair.discard()
        trials = self.record.state.trials
        if self.stop_reason is None and self.queue.set_aside:
            self.stop_reason = stop_reasons.unresumable([trials[number] for number in self.queue.set_aside])
        if self.stop_reason is None or not self.stop_reason.immediate:
            self.queue.source.admit_no_more()
            self._stop_paused(for_good=True)
            self.algorithms.sampling.finish()
        trained_alone = self._single and all(trial.status == "completed" for trial in trials)
        won = self.record.state.best or trained_alone
        reason = self.stop_reason or (
            StopReason("completed") if won else stop_reasons.no_winner(self.record.state)
        )
        self._recorder.write(Closed(reason.status, reason.reason))

    def check_budget(self) -> None:
        if self.stop_reason is None:
            self.stop_reason = stop_reasons.budget_spent(self.config, self.record.state, self.seconds)

    def num_ready(self) -> int:
        """How many trials could start now, were there slots for them."""
        self.check_budget()
        state = self.record.state
        if state.steering.finishing or (stop_reasons.out_of_time(self.config, self.seconds) and state.done):
            self.queue.source.admit_no_more()
        return (0 if self.stop_reason else len(self.queue)) or int(self._repair_due() is not None)

    def start(self, slot: int) -> Job | None:
        """The next job for a slot."""
        if not self.num_ready():
            return None
        if winner := self._repair_due():
            return self._start_repair(winner)
        if job := self._resume_check_job():
            self.running[CHECK] = job
            return job
        had_more = bool(self.queue.source)
        turn = self.queue.take(promote=not self._resume_check.under_way)
        if turn is None:
            # The space may have run out just now, which makes room for promotions.
            return self.start(slot) if had_more and not self.queue.source else None
        known = None if isinstance(turn, Proposed) else self.record.state.trials[turn.number]
        from_start = known is not None and self.resuming.starts_again(known)
        if known and not known.between_repeats and (lost := loss_warning(self.record, known, known.training)):
            self._checks.say(lost)
        started = Started(turn.number, slot, from_start, known.repeats_done if known else 0)
        self._recorder.write(*([started] if isinstance(turn, TrialState) else [turn, started]))
        trial = self.record.state.trials[turn.number]
        if from_start and trial.training.epochs:
            self._retrain(trial.number, trial, trial.training)
        else:
            self._steps[trial.number] = StepWriter(self.record.folder_of(trial).steps)
        job = self.running[trial.number] = self._jobs.build(trial, from_start)
        if not trial.epochs:
            self._begun_in_this_launch.add(trial.number)
        if job.replaces and job.observe_from is not None and not self.resuming.lost_names:
            self._resume_check.expect_reference(trial.number)
        return job

    def on_message(self, number: int, message: Progress) -> None:
        """Records what the worker of a running job has sent."""
        if number == CHECK or not isinstance(message, Warned | StepsLogged | EpochDone):
            if self._resume_check.on_message(self.running[number], message):
                self._waiting.add(number)
        elif isinstance(message, Warned):
            self._checks.say(message.text, message.topic)
        elif isinstance(message, StepsLogged):
            self._steps[number].add(message.points)
        elif retraining := self._retrainings.get(number):
            retraining.add(message)
            if retraining.has_caught_up and number != REPAIR:
                self._replace(number)
        else:
            self._record_epoch(self.record.state.trials[number], message)

    def is_waiting(self, number: int) -> bool:
        """Whether the job's worker waits for `decide`."""
        return number in self._waiting

    def decide(self, number: int) -> Decision:
        """The answer for a waiting worker. At a rung it is the scheduler's."""
        self._waiting.discard(number)
        if number not in self._at_rung:
            return CONTINUE
        self._at_rung.discard(number)
        return self._ask_scheduler(self.record.state.trials[number])

    def on_trial_exit(self, number: int, exits: Sequence[Exited]) -> None:
        """For when every rank has left the trainable or been killed. `exits` has the former, in order."""
        if died := next((exited for exited in exits if exited.how == "died"), None):
            return self.on_worker_lost(number, str(died.error))  # the others' errors follow from that
        broken = next((exited for exited in exits if exited.error), None)
        if number == REPAIR:
            return self._end_repair(broken)
        # Trained again, a command that is not deterministic may end before its recorded epochs do.
        is_over = exits[0].how == "returned" and not broken
        if is_over and (retraining := self._retrainings.get(number)) and retraining.training.epochs:
            self._replace(number)
        job = self._leave(number)
        self._gpu_advice.on_exit(number, exits[0])
        self._checks.after_attempt(number if job.rerun_of is None else job.rerun_of, exits)
        if broken and broken.how == "disk full":
            self.stop_reason = DISK_FULL
        elif number == CHECK:
            self._on_resume_check_exit(broken or exits[0])
        elif reason := self._rejection(exits):
            self.resuming.forget(number)
            self._end(Ended(number, "rejected", reason))
        elif broken and not self.is_to_stop(number):
            self._on_error(job, broken, exits)
        elif exits[0].how == "not kept" and not self.is_to_stop(number):
            self.resuming.on_lost_state(number, exits[0].lost)
            self._recorder.write(Ended(number, "interrupted"))
        else:
            trial = self.record.state.trials[number]
            ended = self._ending_of(trial)
            if is_over:
                self.resuming.on_success(number)
                ended = ended or (None if self.stop_reason else Ended(number, "completed"))
            self._end(replace(ended, seeds=exits[0].seeds) if ended else Ended(number, "interrupted"))
            if ended:
                self._checks.after_trial(trial, exits)
        return None

    def on_worker_lost(self, number: int, cause: str) -> None:
        """The job's process or its workers died. It is started again, but not for ever."""
        job = self._leave(number)
        self._losses[number] += 1
        if _is_trial(number) and (ended := self._ending_of(self.record.state.trials[number])):
            self._end(ended)
        elif self._losses[number] >= MOST_LOSSES:
            cause = f"{cause}, {MOST_LOSSES} times in a row"
            if job.replaces and _is_trial(number):
                cause += f".\n{self.resuming.advice(self.record.state.trials[number])}"
            self._fail(job, cause)
        elif _is_trial(number):
            self._recorder.write(Ended(number, "interrupted", cause))

    def fail(self, number: int, cause: str) -> None:
        """Ends a job that must not be tried again, such as one past its time limit."""
        self._fail(self._leave(number), cause)

    def _record_epoch(self, trial: TrialState, done: EpochDone) -> None:
        number = trial.number
        self._recorder.write(as_event(number, done, trial.training.repeat))
        self._losses.pop(number, None)
        self.resuming.on_success(number)
        self._failures.on_epoch(trial)
        self._checks.after_epoch(trial)
        self._checks.after_checkpoint(done, self.record.folder_of(trial).epoch_checkpoint(done.epoch))
        self.check_budget()
        if trial.pending_rung is not None and not outcome.settled(trial) and not self._single:
            self._waiting.add(number)
            self._at_rung.add(number)

    def _retrain(self, number: int, trial: TrialState, training: Training) -> None:
        retraining = self._retrainings[number] = Retraining(self._recorder, trial, training)
        self._steps[number] = StepWriter(retraining.folder.new_steps)

    def _replace(self, number: int) -> None:
        retraining = self._retrainings.pop(number)
        retraining.replace()
        self._steps[number] = StepWriter(retraining.folder.steps)

    def _ask_scheduler(self, trial: TrialState) -> Decision:
        decision = self.algorithms.scheduler.on_epoch(trial, self.queue.sweep)
        if trial.stop_requested:
            decision = Decision("stop", BY_REQUEST)
        elif trial.is_unjudged:
            return CONTINUE
        if decision.action != "pause":  # a paused trial has no decision yet
            self._recorder.write(outcome.as_event(trial, decision))
        return decision

    def _ending_of(self, trial: TrialState) -> Ended | None:
        """How a trial that has left its slot ends, if its epochs and decisions settle that."""
        ended = outcome.settled(trial)
        if ended is None and trial.stop_requested:
            return Ended(trial.number, "stopped")
        return ended or (Ended(trial.number, "waiting") if trial.undecided else None)

    def _settle(self, trial: TrialState) -> None:
        """Takes the decisions that are open on a trial which is not running."""
        if trial.undecided:
            self._ask_scheduler(trial)
        if (trial.stop_requested or not trial.paused) and (ended := self._ending_of(trial)):
            self.resuming.forget(trial.number)
            self.queue.set_aside.discard(trial.number)
            self._end(ended)

    def _stop_paused(self, for_good: bool = False) -> None:
        decisions = {trial.number: decision for trial, decision in self.queue.review()}
        if for_good:
            unnamed = (trial.number for trial in self.queue.paused if trial.number not in decisions)
            decisions |= dict.fromkeys(unnamed, Decision("stop", "it was still paused at the end"))
        for number, decision in decisions.items():
            if decision.action == "stop" or (for_good and decision.action == "pause"):
                trial = self.record.state.trials[number]
                self._recorder.write(outcome.as_event(trial, decision), Ended(number, "stopped"))
                self.algorithms.on_trial_end(trial, self.queue.sweep)

    def _rejection(self, exits: Sequence[Exited]) -> str | None:
        """Why the trainable has refused its configuration, if it has."""
        if all(exited.did_nothing for exited in exits) and not self._single:
            self._checks.say(
                "A trainable that returns before it has trained or reported anything is taken to reject its "
                "configuration. To say why, call trial.reject(reason)."
            )
            return "the trainable returned before its first epoch"
        return next((exited.error for exited in exits if exited.how == "rejected"), None)

    def _leave(self, number: int) -> Job:
        self.decide(number)  # its worker may have died while it waited
        self._resume_check.on_exit(number)
        if (retraining := self._retrainings.pop(number, None)) and number == REPAIR:
            retraining.discard()
        return self.running.pop(number)

    def _fail(self, job: Job, cause: str) -> None:
        self.resuming.forget(job.number)
        if job.number == CHECK:
            self._resume_check.give_up(cause)
        elif job.number == REPAIR:
            self.stop_reason = stop_reasons.unrepaired(job.rerun_of or 0, cause)
        else:
            self._end(Ended(job.number, "failed", cause))

    def _repair_due(self) -> TrialState | None:
        """Only once the search is over, when the winner is known. A spent budget does not prevent it."""
        is_over = not self.running and (
            not self.stop_reason.immediate if self.stop_reason else not self.queue
        )
        return repair_due(self.record) if is_over and self._is_search else None

    def _start_repair(self, trial: TrialState) -> Job:
        training = trial.trainings[0]
        self._checks.say(loss_warning(self.record, trial, training) or "")
        self._retrain(REPAIR, trial, training)
        job = self.running[REPAIR] = replace(
            self._jobs.build(trial, True, training),
            number=REPAIR,
            rerun_of=trial.number,
            last_epoch=len(training.epochs),
            observe_from=None,
        )
        return job

    def _end_repair(self, broken: Exited | None) -> None:
        """It replaces the old training only now, since the code after its loop may write files too."""
        new = self._retrainings[REPAIR].training
        if (
            broken
            or new.divergence
            or not (new.running_score.is_whole or self._single)
            or not new.needed_epochs
        ):
            cause = broken.error if broken else "this time it diverged, or gave no score or no checkpoint"
            self._fail(self._leave(REPAIR), str(cause))
        else:
            self._replace(REPAIR)
            self._losses.pop(self._leave(REPAIR).number, None)

    def _on_error(self, job: Job, broken: Exited, exits: Sequence[Exited]) -> None:
        number, trial = job.number, self.record.state.trials[job.number]
        ended = self._ending_of(trial)
        self.resuming.forget(number)
        # A set-up that worked before mostly fails for a cause outside the trial, such as missing data.
        outside = broken.in_setup and bool(trial.training.resume_epoch)
        resumed = bool(job.checkpoint) and (bool(trial.paused_at) or not outside)
        if ended and ended.status == "diverged":
            self._end(ended)
        elif resumed and not self._single:
            self.resuming.retry(number, str(broken.error))
            plan = f"it is tried again from the start: {broken.error}"
            self._recorder.write(Ended(number, "interrupted", plan, broken.traceback))
        else:
            if outside:
                self.queue.set_aside.add(number)  # its checkpoint is worth keeping
            self._end(
                Ended(number, "interrupted" if outside else "failed", broken.error, broken.traceback), exits
            )

    def _end(self, ended: Ended, exits: Sequence[Exited] = ()) -> None:
        trial = self.record.state.trials[ended.number]
        is_unscored = not (trial.training.running_score.is_whole or self._single or trial.origin == "test")
        if lacks_metric := ended.status == "completed" and is_unscored:
            ended = Ended(trial.number, "failed", outcome.missing_metric(trial))
        self._recorder.write(ended)
        self._steps.pop(trial.number, None)
        if trial.finished:
            self.algorithms.on_trial_end(trial, self.queue.sweep)
        if ended.status == "waiting":
            self._stop_paused()
        elif ended.status == "completed" and not trial.finished:
            self._settle(trial)
        elif lacks_metric or any(exited.no_metric for exited in exits):
            names = [
                *(n for done in trial.epochs for n in done.values),
                *(n for e in exits for n in e.printed),
            ]
            self._failures.on_no_score(trial, names)
        elif not (trial.status == "rejected" or trial.stop_requested):
            self._failures.on_end(trial, self._checks.read_a_parameter(trial, exits))
        if self._is_search and not self._single and self.num_ready() and self._repair_due() is None:
            self.stop_reason = self._failures.verdict()

    def _resume_check_job(self) -> Job | None:
        """The resume check's next run, once a promotion depends on it."""
        check, trials = self._resume_check, self.record.state.trials
        if self.resuming.is_exact is not None or CHECK in self.running:
            return None
        if (promotion := self.queue.next_promotion()) is None:
            return None
        if check.reference_trial is not None:
            reference = trials[check.reference_trial]
            return check.resumed_job(self._jobs.build(reference, True, reference.trainings[0]))
        # Otherwise the promotion is trained straight on, and is the reference. But the code may have changed
        # since an earlier launch, and then its epochs would not be the recorded ones.
        trial = trials[promotion.number]
        if trial.between_repeats:
            return None  # its next training resumes nothing
        if trial.number in self._begun_in_this_launch or check.under_way or not trial.can_pause:
            return None
        if self.resuming.lost_names:
            return None  # it would most likely lose them too
        job = self._jobs.build(trial, from_start=True)
        return None if job.observe_from is None else check.straight_job(job)

    def _on_resume_check_exit(self, exited: Exited) -> None:
        if exited.error:
            self._resume_check.give_up(exited.error)
        elif exited.how == "not kept":
            self._resume_check.on_lost_state(exited.lost)
        elif self.stop_reason is None:
            self._resume_check.decide()
