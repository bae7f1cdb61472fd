"""Decides what runs next and how each trial ends, and has it recorded. It knows nothing of processes."""

import copy
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tune.driver.resume_check import CHECK, ResumeCheck
from tune.driver.shortcuts import Retries, Shortcuts
from tune.driver.trainable_checks import TrainableChecks
from tune.fidelity import lacks
from tune.protocol import EpochDone, Exited, Job, Progress, RunAddress, StepsLogged, Warned, threads_for
from tune.search import outcome, stop_reasons
from tune.search.queue import Queue
from tune.search.schedulers import asha
from tune.search.stop_reasons import StopReason
from tune.storage.events import Closed, Ended, Launched, Proposed, Started, Trained
from tune.storage.recorder import Recorder
from tune.storage.state import TrialState
from tune.storage.steps import StepWriter
from tune.tracking.address import experiment_name

# How often a trial's workers may die without an epoch in between.
MOST_LOSSES = 3
DISK_FULL = StopReason(
    "failed", "The disk is full. Make room, then resume: nothing that was recorded is lost."
)


class Controller:
    def __init__(
        self,
        recorder: Recorder,
        workdir: Path,
        warn: Callable[[str], None],
        retry_failed: bool = False,
        options: Mapping[str, Any] | None = None,
        mlflow_uri: str | None = None,
        shortcuts: Shortcuts | None = None,
    ) -> None:
        self._mlflow_uri = mlflow_uri
        self._recorder, self._workdir, self._options = recorder, workdir, options or {}
        self.record, self.config = recorder.record, recorder.record.config
        self.stop_reason: StopReason | None = None
        self._single = self.record.header.kind == "single"
        self._checks = TrainableChecks(self.config, warn)
        self._began = time.monotonic() - self.record.state.seconds
        self._queue = Queue(self.record, retry_failed)
        self._pool = self.config.asha.pool if self.config.asha else 0
        self._losses: Counter[int] = Counter()
        self._first_ended: list[TrialState] = []
        self._steps: dict[int, StepWriter] = {}
        self._running: dict[int, Job] = {}
        self._shortcuts = shortcuts or Shortcuts(recorder, warn)
        self._retries = Retries(self._shortcuts)
        self._check = ResumeCheck(self.record.folder, self._shortcuts)
        self._promotes = bool(self.config.asha and self.config.asha.promote and self.config.rungs)
        self._trained_here: set[int] = set()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def warm(self) -> bool:
        """Whether a worker may run more than one trial."""
        return self._shortcuts.warm

    def open(self, launched_at: float) -> None:
        self._recorder.write(Launched(time=launched_at))
        # A crash may have come between an epoch and what follows from it.
        for trial in list(self.record.state.unfinished.values()):
            if not (trial.paused and self._can_pause(trial)):
                self._judge(trial)
                if ended := self._settled(trial):
                    self._end(ended)
        self._stop_waiting(self._pool)
        self._first_ended.clear()

    def check_budget(self) -> None:
        self.stop_reason = self.stop_reason or stop_reasons.budget_spent(
            self.config, self.record.state, self.seconds
        )

    def num_ready(self) -> int:
        """How many trials could start now, were there slots for them."""
        self.check_budget()
        if stop_reasons.out_of_time(self.config, self.seconds) and self.record.state.done:
            self._queue.admit_no_more()
        return 0 if self.stop_reason else len(self._queue)

    def fresh_workers_wanted(self) -> int:
        """How many of the jobs that could start now need a worker that has run no trial."""
        return len(self._retries.fresh - self._running.keys()) if self._shortcuts.warm else sys.maxsize

    def start(self, slot: int, used: bool = False) -> Job | None:
        """The next job for a slot, which is `used` if it has run a trial before."""
        if not Controller.num_ready(self):
            return None
        without = self._retries.fresh if used else set()
        if CHECK not in without and (job := self._check_job()):
            self._running[CHECK] = job
            return job
        no_more_trials = self._queue.no_more_trials
        turn = self._queue.take(without, promote=not self._check.under_way)
        if turn is None:
            # The space may have run out just now, which makes room for promotions.
            return (
                Controller.start(self, slot, used) if self._queue.no_more_trials != no_more_trials else None
            )
        from_start = not isinstance(turn, Proposed) and self._must_start_again(turn.number)
        started = Started(turn.number, slot, from_start)
        self._recorder.write(*([started] if isinstance(turn, TrialState) else [turn, started]))
        trial = self.record.state.trials[turn.number]
        self._steps[trial.number] = StepWriter(self.record.folder.trial(trial.number).steps)
        job = self._running[trial.number] = self._job(trial, from_start)
        if not trial.epochs:
            self._trained_here.add(trial.number)
        if from_start and job.observe_from is not None:
            self._check.expect_reference(trial.number)
        return job

    def on_message(self, number: int, message: Progress) -> bool | None:
        """Returns the verdict, when the trial is waiting for one."""
        if number == CHECK or not isinstance(message, Warned | StepsLogged | EpochDone):
            return self._check.on_message(self._running[number], message)
        if isinstance(message, Warned):
            self._checks.say(message.text)
        elif isinstance(message, StepsLogged):
            self._steps[number].add(message.points)
        else:
            trial = self.record.state.trials[number]
            self._recorder.write(Trained(number, **vars(message)))
            self._losses.pop(number, None)
            self._retries.on_success(number)
            self._checks.after_epoch(trial)
            self.check_budget()
            return self._judge(trial)
        return None

    def on_trial_exit(self, number: int, exits: Sequence[Exited]) -> None:
        """For when every rank has left the trainable, or one of them with an error."""
        job, broken = self._leave(number), next((e for e in exits if e.error), None)
        self._shortcuts.on_exit(exits)
        if broken and broken.how == "disk full":
            self.stop_reason = DISK_FULL
        elif number == CHECK:
            self._conclude_check(broken)
        elif broken:
            self._conclude_failure(job, broken)
        elif exits[0].how == "not kept":
            self._shortcuts.fail("resume", lacks(exits[0].lost))
            self._recorder.write(Ended(number, "interrupted", f"{lacks(exits[0].lost)}, so it starts again"))
        else:
            trial = self.record.state.trials[number]
            ended = self._settled(trial)
            if exits[0].how == "returned":
                self._retries.on_success(number)
                # Trained again, a loop that is not deterministic may break before its recorded epochs end.
                ended = ended or (None if self.stop_reason else Ended(number, "completed"))
            self._end(replace(ended, seeds=exits[0].seeds) if ended else Ended(number, "interrupted"))
            if ended:
                self._checks.after_trial(trial, exits)

    def on_worker_lost(self, number: int, cause: str) -> None:
        """The trial's workers died. It goes on from its checkpoint in another slot, but not for ever."""
        self._leave(number)
        self._losses[number] += 1
        if number != CHECK and (ended := self._settled(self.record.state.trials[number])):
            self._end(ended)
        elif self._losses[number] >= MOST_LOSSES:
            self._fail(number, f"{cause}, {MOST_LOSSES} times in a row")
        elif number != CHECK:
            self._recorder.write(Ended(number, "interrupted", cause))

    def fail(self, number: int, cause: str) -> None:
        self._leave(number)
        self._fail(number, cause)

    def close(self) -> None:
        self._checks.name_unread()
        self._check.clear()
        if self.stop_reason is None and self._queue.set_aside:
            self.stop_reason = stop_reasons.unresumable(
                [self.record.state.trials[n] for n in self._queue.set_aside]
            )
        if self.stop_reason is None or not self.stop_reason.immediate:
            self._queue.admit_no_more()
            self._stop_waiting(pool=0)
        stop_reason = self.stop_reason or StopReason(
            "completed" if self.record.state.best or self._trained_alone() else "failed"
        )
        self._recorder.write(Closed(stop_reason.status, stop_reason.reason))

    def _trained_alone(self) -> bool:
        return self._single and all(trial.status == "completed" for trial in self.record.state.trials)

    def _leave(self, number: int) -> Job:
        self._check.on_exit(number)
        return self._running.pop(number)

    def _fail(self, number: int, cause: str) -> None:
        self._retries.forget(number)
        if number == CHECK:
            self._check.give_up(cause)
        else:
            self._end(Ended(number, "failed", cause))

    def _conclude_failure(self, job: Job, broken: Exited) -> None:
        trial = self.record.state.trials[job.number]
        ended = self._settled(trial)
        # A set-up that worked before mostly fails for a cause outside the trial, such as missing data.
        outside = broken.in_setup and bool(trial.resume_epoch)
        resumed = bool(job.checkpoint) and not job.evaluating and (bool(trial.paused_at) or not outside)
        if ended and ended.status == "diverged":
            self._end(ended)
        elif not self._single and (
            plan := self._retries.on_failure(job.number, broken, resumed, bool(ended))
        ):
            self._recorder.write(
                Ended(job.number, "interrupted", f"{plan}: {broken.error}", broken.traceback)
            )
        elif outside:
            self._queue.set_aside.add(job.number)  # its checkpoint is worth keeping
            self._end(Ended(job.number, "interrupted", broken.error, broken.traceback))
        else:
            self._end(Ended(job.number, "failed", broken.error, broken.traceback))

    def _conclude_check(self, broken: Exited | None) -> None:
        if broken is None:
            self._retries.on_success(CHECK)
            if self.stop_reason is None:
                self._check.decide()
        elif not self._retries.on_failure(CHECK, broken, resumed=False):
            self._check.give_up(str(broken.error))

    def _check_job(self) -> Job | None:
        """The resume check's next run, once a promotion depends on it."""
        if self._shortcuts.resume is not None or CHECK in self._running:
            return None
        if not self._promotes or (promotion := self._queue.next_promotion()) is None:
            return None
        trials = self.record.state.trials
        if (number := self._check.reference_trial) is not None:
            return self._check.resumed_job(self._job(trials[number], from_start=True))
        # Otherwise the promotion is trained straight on, and is the reference. But the code may have changed
        # since an earlier launch, and then its epochs would not be the recorded ones.
        if promotion.number not in self._trained_here and not self._check.under_way:
            return self._check.straight_job(self._job(trials[promotion.number], from_start=True))
        return None

    def _must_start_again(self, number: int) -> bool:
        trial, faithful = self.record.state.trials[number], self._shortcuts.resume
        if self._single or not trial.resume_epoch:
            return number in self._retries.fresh
        unchecked_promotion = faithful is None and trial.paused and self._promotes
        over = outcome.settled(trial) or (not trial.paused and self._can_pause(trial))
        return faithful is False or unchecked_promotion or bool(over) or number in self._retries.from_start

    def _job(self, trial: TrialState, from_start: bool) -> Job:
        config, folder = self.config, self.record.folder.trial(trial.number)
        checkpoint = folder.epoch_checkpoint(trial.resume_epoch) if trial.resume_epoch else None
        checkpoint = None if from_start else checkpoint
        observed = self._promotes and not checkpoint and not self._single and self._check.needs_reference
        if checkpoint and not checkpoint.exists():
            self._checks.say(f"{checkpoint} is gone, so trial {trial.number} trains its epochs again.")
            checkpoint = None
        spent = sum(done.seconds for done in trial.epochs[: trial.resume_epoch]) if checkpoint else 0.0
        uri, sweep = self._mlflow_uri, self.record.header.id
        return Job(
            trainable=config.trainable,
            params=trial.params,
            running_score=copy.deepcopy(trial.running_score),
            folder=folder.path,
            workdir=self._workdir,
            number=trial.number,
            seed=config.seed,
            threads=threads_for(config.resources.cpus),
            checkpoint_every=config.checkpoints.every,
            checkpoint=checkpoint,
            recorded_epochs=len(trial.epochs),
            judged=asha.is_judged(trial),
            can_pause=bool(config.asha and config.asha.promote) and not self._single,
            options=self._options,
            seconds_left=None if config.limits.trial_time is None else config.limits.trial_time - spent,
            mlflow=RunAddress(uri, experiment_name(config), sweep, trial.number) if uri else None,
            last_epoch=len(trial.epochs) if self._settled(trial) else None,
            # With a first rung after epoch 1, every trial trains the epoch before it straight on.
            observe_from=max(1, config.rungs[0] - 1) if observed else None,
            harmless=None if self._single else self._shortcuts.harmless,
            watch_weights=self._checks.weights_tell(self.record.state),
            varies_seed=config.confirm is not None and not self._single,
        )

    def _judge(self, trial: TrialState) -> bool | None:
        if (
            trial.pending_rung is None
            or not self.config.asha
            or not asha.is_judged(trial)
            or outcome.settled(trial)
        ):
            return None
        if self._can_pause(trial):
            decision = asha.judge_patiently(
                self.record.state, trial, self.config.asha, self._queue.no_more_trials
            )
            if not decision.continues:
                return False  # not yet, so there is no verdict to record
        else:
            decision = asha.judge(self.record.state, trial, self.config.asha)
        self._recorder.write(decision)
        return decision.continues

    def _can_pause(self, trial: TrialState) -> bool:
        promoting = bool(self.config.asha and self.config.asha.promote) and asha.is_judged(trial)
        return promoting and trial.pending_rung is not None and trial.epochs[-1].resumable

    def _settled(self, trial: TrialState) -> Ended | None:
        return outcome.settled(trial) or (Ended(trial.number, "waiting") if self._can_pause(trial) else None)

    def _stop_waiting(self, pool: int) -> None:
        for decision in asha.beyond_the_pool(self._queue.review(), pool):
            self._recorder.write(decision, Ended(decision.number, "stopped"))

    def _end(self, ended: Ended) -> None:
        state = self.record.state
        trial = state.trials[ended.number]
        if ended.status == "completed" and trial.score is None and not self._single:
            ended = Ended(trial.number, "failed", outcome.missing_metric(trial))
            if all(other.running_score.score is None for other in state.trials):
                self.stop_reason = StopReason(
                    "failed", f"Trial {trial.number} ended with no score, so others would too."
                )
        self._recorder.write(ended)
        self._steps.pop(trial.number, None)
        if ended.status == "waiting":
            self._stop_waiting(self._pool)
        elif len(self._first_ended) < stop_reasons.MOST_FAILURES_WITH_PROMOTION:
            self._first_ended.append(trial)
            if self.num_ready():
                self.stop_reason = stop_reasons.fail_fast(self._first_ended, state)
