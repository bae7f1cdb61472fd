"""The controller: it starts jobs, asks the scheduler about them, and records how each trial ends."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from tune.config import SweepConfig
from tune.driver.gpu_advice import GpuAdvice
from tune.driver.jobs import JobBuilder, JobSettings
from tune.driver.repair import REPAIR, Repair
from tune.driver.resume_check import CHECK, ResumeCheck
from tune.driver.shortcuts import Retries, Shortcuts
from tune.driver.trainable_checks import TrainableChecks
from tune.fidelity import lacks
from tune.protocol import CONTINUE, Decision, EpochDone, Exited, Job, Progress, Rewritten, StepsLogged, Warned
from tune.search import outcome, stop_reasons
from tune.search.algorithms import Algorithms
from tune.search.queue import NewTrials, Queue, TrialSource
from tune.search.stop_reasons import StopReason
from tune.storage import checkpoints, inbox
from tune.storage.events import Closed, Ended, Launched, Proposed, Started, Steered, Trained
from tune.storage.explanations import BY_REQUEST
from tune.storage.recorder import Recorder
from tune.storage.steps import StepWriter
from tune.storage.trials import TrialState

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
        shortcuts: What is known of warm workers and resuming, if another controller keeps that.
    """

    def __init__(
        self,
        recorder: Recorder,
        settings: JobSettings,
        warn: Callable[[str], None],
        retry_failed: bool = False,
        source: TrialSource | None = None,
        shortcuts: Shortcuts | None = None,
    ) -> None:
        self.record = recorder.record
        self.stop_reason: StopReason | None = None
        self.shortcuts = shortcuts or Shortcuts(recorder, warn)
        self.algorithms = Algorithms(self.record, settings.workdir)
        self._recorder, self._fails_fast = recorder, source is None
        if source is None:
            source = NewTrials(self.record, self.algorithms, retry_failed)
        self.queue = Queue(self.record, self.algorithms, source)
        self._single = self.record.header.kind == "single"
        self._checks = TrainableChecks(self.config, warn)
        self._gpu_advice = GpuAdvice(self.config, warn, wanted=self._fails_fast and not self._single)
        self._retries = Retries(self.shortcuts)
        self._resume_check = ResumeCheck(self.record.folder, self.shortcuts)
        self._repair = Repair(recorder, self._checks.say)
        self._jobs = JobBuilder(self.record, settings, self.shortcuts, self._resume_check, self._checks)
        self._began = time.monotonic() - self.record.state.seconds
        self.running: dict[int, Job] = {}
        # The jobs whose workers wait for an answer, and those of them that stand at a rung.
        self._waiting: set[int] = set()
        self._at_rung: set[int] = set()
        self._steps: dict[int, StepWriter] = {}
        self._losses: Counter[int] = Counter()
        self._first_ended: list[TrialState] = []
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
        self._first_ended.clear()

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

    def close(self) -> None:
        """Stops the trials that are still paused, unless the sweep was cut short, and records its end."""
        self._checks.name_unread()
        self._gpu_advice.close()
        self._resume_check.clear()
        self._repair.clear()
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

    def fresh_workers_wanted(self) -> int:
        """How many of the jobs that could start now need a worker that has run no trial."""
        return len(self._retries.fresh - self.running.keys()) if self.shortcuts.warm else sys.maxsize

    def start(self, slot: int, used: bool = False) -> Job | None:
        """The next job for a slot, which is `used` if it has run a trial before."""
        # Nothing overtakes a job that waits for a fresh worker, so the order does not depend on its start.
        if not self.num_ready() or (used and self.fresh_workers_wanted()):
            return None
        if winner := self._repair_due():
            self.running[REPAIR] = self._repair.in_scratch(
                self._jobs.build(winner, True, winner.trainings[0])
            )
            self._repair.announce(self.running[REPAIR])
            return self.running[REPAIR]
        if job := self._resume_check_job():
            self.running[CHECK] = job
            return job
        had_more = bool(self.queue.source)
        turn = self.queue.take(promote=not self._resume_check.under_way)
        if turn is None:
            # The space may have run out just now, which makes room for promotions.
            return self.start(slot, used) if had_more and not self.queue.source else None
        from_start = not isinstance(turn, Proposed) and self._must_start_again(turn.number)
        repeat = 0 if isinstance(turn, Proposed) else self.record.state.trials[turn.number].repeats_done
        started = Started(turn.number, slot, from_start, repeat)
        self._recorder.write(*([started] if isinstance(turn, TrialState) else [turn, started]))
        trial = self.record.state.trials[turn.number]
        self._steps[trial.number] = StepWriter(self.record.folder_of(trial).steps)
        job = self.running[trial.number] = self._jobs.build(trial, from_start)
        self._repair.announce(job)
        if not trial.epochs:
            self._begun_in_this_launch.add(trial.number)
        if from_start and job.observe_from is not None:
            self._resume_check.expect_reference(trial.number)
        return job

    def on_message(self, number: int, message: Progress) -> None:
        """Records what the worker of a running job has sent."""
        if number == REPAIR or isinstance(message, Rewritten):
            self._repair.on_message(self.running[number], message)
        elif number == CHECK or not isinstance(message, Warned | StepsLogged | EpochDone):
            if self._resume_check.on_message(self.running[number], message):
                self._waiting.add(number)
        elif isinstance(message, Warned):
            self._checks.say(message.text)
        elif isinstance(message, StepsLogged):
            self._steps[number].add(message.points)
        else:
            trial = self.record.state.trials[number]
            recorded = {name: value for name, value in vars(message).items() if name != "checkpoint_seconds"}
            self._recorder.write(Trained(number, **recorded, repeat=trial.training.repeat))
            self._losses.pop(number, None)
            self._retries.on_success(number)
            self._checks.after_epoch(trial)
            self._checks.after_checkpoint(
                message, self.record.folder_of(trial).epoch_checkpoint(message.epoch)
            )
            self.check_budget()
            if trial.pending_rung is not None and not outcome.settled(trial) and not self._single:
                self._waiting.add(number)
                self._at_rung.add(number)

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
        """For when every rank has left the trainable, or one of them with an error."""
        job, broken = self._leave(number), next((e for e in exits if e.error), None)
        self.shortcuts.on_exit(exits)
        self._gpu_advice.on_exit(number, exits[0])
        if broken and broken.how == "disk full":
            self.stop_reason = DISK_FULL
        elif number == CHECK:
            self._on_resume_check_exit(broken)
        elif number == REPAIR:
            self._end_repair(job, broken.error if broken else None)
        elif reason := self._rejection(exits):
            self._retries.forget(number)
            self._end(Ended(number, "rejected", reason))
        elif broken and not self.is_to_stop(number):
            self._on_error(job, broken)
        elif exits[0].how == "not kept" and not self.is_to_stop(number):
            self.shortcuts.fail("resume", lacks(exits[0].lost))
            self._recorder.write(Ended(number, "interrupted", f"{lacks(exits[0].lost)}, so it starts again"))
        else:
            trial = self.record.state.trials[number]
            ended = self._ending_of(trial)
            if exits[0].how == "returned" and not broken:
                self._retries.on_success(number)
                # Trained again, a loop that is not deterministic may break before its recorded epochs end.
                ended = ended or (None if self.stop_reason else Ended(number, "completed"))
            self._end(replace(ended, seeds=exits[0].seeds) if ended else Ended(number, "interrupted"))
            if ended:
                self._checks.after_trial(trial, exits)

    def on_worker_lost(self, number: int, cause: str) -> None:
        """The job's workers died. It continues from its checkpoint in another slot, but not for ever."""
        job = self._leave(number)
        self._losses[number] += 1
        if _is_trial(number) and (ended := self._ending_of(self.record.state.trials[number])):
            self._end(ended)
        elif self._losses[number] >= MOST_LOSSES:
            self._fail(job, f"{cause}, {MOST_LOSSES} times in a row")
        elif _is_trial(number):
            self._recorder.write(Ended(number, "interrupted", cause))

    def fail(self, number: int, cause: str) -> None:
        """Ends a job that must not be tried again, such as one past its time limit."""
        self._fail(self._leave(number), cause)

    def _ask_scheduler(self, trial: TrialState) -> Decision:
        decision = self.algorithms.scheduler.on_epoch(trial, self.queue.sweep)
        if trial.stop_requested:
            decision = Decision("stop", BY_REQUEST)
        elif trial.is_baseline:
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
            self._retries.forget(trial.number)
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
        return self.running.pop(number)

    def _fail(self, job: Job, cause: str) -> None:
        self._retries.forget(job.number)
        if job.number == CHECK:
            self._resume_check.give_up(cause)
        elif job.number == REPAIR:
            self._end_repair(job, cause)
        else:
            self._end(Ended(job.number, "failed", cause))

    def _repair_due(self) -> TrialState | None:
        """Only once the search is over, when the winner is known. A spent budget does not prevent it."""
        is_over = not self.running and (
            not self.stop_reason.immediate if self.stop_reason else not self.queue
        )
        return self._repair.due() if is_over and self._fails_fast else None

    def _end_repair(self, job: Job, error: str | None) -> None:
        self._losses.pop(REPAIR, None)
        self.stop_reason = self._repair.on_exit(job, error) or self.stop_reason

    def _on_error(self, job: Job, broken: Exited) -> None:
        number, trial = job.number, self.record.state.trials[job.number]
        ended = self._ending_of(trial)
        # A set-up that worked before mostly fails for a cause outside the trial, such as missing data.
        outside = broken.in_setup and bool(trial.training.resume_epoch)
        resumed = bool(job.checkpoint) and (bool(trial.paused_at) or not outside)
        if ended and ended.status == "diverged":
            self._end(ended)
        elif not self._single and (plan := self._retries.on_failure(number, broken, resumed, bool(ended))):
            self._recorder.write(Ended(number, "interrupted", f"{plan}: {broken.error}", broken.traceback))
        elif outside:
            self.queue.set_aside.add(number)  # its checkpoint is worth keeping
            self._end(Ended(number, "interrupted", broken.error, broken.traceback))
        else:
            if broken.no_metric and not self._single:
                self._give_up_if_none_has_scored(number)
            self._end(Ended(number, "failed", broken.error, broken.traceback))

    def _give_up_if_none_has_scored(self, number: int) -> None:
        trials = self.record.state.trials
        if self._fails_fast and not any(trial.trainings[0].running_score.is_whole for trial in trials):
            self.stop_reason = StopReason(
                "failed", f"Trial {number} ended with no score, so others would too."
            )

    def _end(self, ended: Ended) -> None:
        state = self.record.state
        trial = state.trials[ended.number]
        if (
            ended.status == "completed"
            and not trial.training.running_score.is_whole
            and not self._single
            and trial.origin != "test"
        ):
            ended = Ended(trial.number, "failed", outcome.missing_metric(trial))
            self._give_up_if_none_has_scored(trial.number)
        self._recorder.write(ended)
        self._steps.pop(trial.number, None)
        if trial.finished:
            self.algorithms.on_trial_end(trial, self.queue.sweep)
        if ended.status == "waiting":
            self._stop_paused()
        elif ended.status == "completed" and not trial.finished:
            self._settle(trial)
        elif trial.status == "rejected" or trial.stop_requested:
            return
        elif self._fails_fast and len(self._first_ended) < stop_reasons.MOST_FAILURES_WITH_PROMOTION:
            self._first_ended.append(trial)
            if self.num_ready():
                self.stop_reason = stop_reasons.fail_fast(self._first_ended, state)

    def _must_start_again(self, number: int) -> bool:
        trial, faithful = self.record.state.trials[number], self.shortcuts.resume
        if trial.between_repeats:
            return False
        if (
            trial.training.resume_epoch
            and not checkpoints.way_back(self.record.folder_of(trial), trial.training)[0]
        ):
            return True
        if self._single or not trial.training.resume_epoch:
            return number in self._retries.fresh or (trial.paused and not self._single)
        if self.config.command:
            return True
        if trial.paused and (faithful is None or not trial.can_pause):
            return True
        loop_is_over = not trial.paused and self._ending_of(trial) is not None
        return faithful is False or loop_is_over or number in self._retries.from_start

    def _resume_check_job(self) -> Job | None:
        """The resume check's next run, once a promotion depends on it."""
        check, trials = self._resume_check, self.record.state.trials
        if self.shortcuts.resume is not None or CHECK in self.running:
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
        job = self._jobs.build(trial, from_start=True)
        return None if job.observe_from is None else check.straight_job(job)

    def _on_resume_check_exit(self, broken: Exited | None) -> None:
        if broken is None:
            self._retries.on_success(CHECK)
            if self.stop_reason is None:
                self._resume_check.decide()
        elif not self._retries.on_failure(CHECK, broken, resumed=False):
            self._resume_check.give_up(str(broken.error))
