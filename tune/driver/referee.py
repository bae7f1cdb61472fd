"""Decides what runs next and how each trial ends, and has it recorded. It knows nothing of processes."""

import copy
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tune.driver.advisor import Advisor
from tune.driver.resume_check import CHECK, ResumeCheck
from tune.driver.shortcuts import Retries, Shortcuts
from tune.messages import EpochDone, Exited, Job, Noticed, Progress, RunAddress, StepsLogged, threads_for
from tune.record.events import Closed, Ended, Launched, Proposed, Started, Trained
from tune.record.recorder import Recorder
from tune.record.state import TrialState
from tune.record.steps import StepWriter
from tune.resume_check import lacks
from tune.search import asha, endings, outcome
from tune.search.endings import Ending
from tune.search.queue import Queue
from tune.tracking.address import experiment_name

# How often a trial's workers may die without an epoch in between.
MOST_LOSSES = 3
DISK_FULL = Ending("failed", "The disk is full. Make room, then resume: nothing that was recorded is lost.")


class Referee:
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
        self.record, self.space = recorder.record, recorder.record.space
        self.ending: Ending | None = None
        self._single = self.record.header.kind == "single"
        self._advisor = Advisor(self.space, warn)
        self._began = time.monotonic() - self.record.state.seconds
        self._queue = Queue(self.record, retry_failed)
        self._pool = self.space.asha.pool if self.space.asha else 0
        self._losses: Counter[int] = Counter()
        self._first_ended: list[TrialState] = []
        self._steps: dict[int, StepWriter] = {}
        self._running: dict[int, Job] = {}
        self._shortcuts = shortcuts or Shortcuts(recorder, warn)
        self._retries = Retries(self._shortcuts)
        self._check = ResumeCheck(self.record.folder, self._shortcuts)
        self._promotes = bool(self.space.asha and self.space.asha.promote and self.space.rungs)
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
            if not (trial.parked and self._may_wait(trial)):
                self._judge(trial)
                if ended := self._settled(trial):
                    self._end(ended)
        self._stop_waiting(self._pool)
        self._first_ended.clear()

    def check_budget(self) -> None:
        self.ending = self.ending or endings.budget_spent(self.space, self.record.state, self.seconds)

    def demand(self) -> int:
        """How many trials could start now, were there slots for them."""
        self.check_budget()
        if endings.out_of_time(self.space, self.seconds) and self.record.state.done:
            self._queue.admit_no_more()
        return 0 if self.ending else len(self._queue)

    def fresh_workers_wanted(self) -> int:
        """How many of the jobs that could start now need a worker that has run no trial."""
        return len(self._retries.fresh - self._running.keys()) if self._shortcuts.warm else sys.maxsize

    def start(self, slot: int, used: bool = False) -> Job | None:
        """The next job for a slot, which is `used` if it has run a trial before."""
        if not Referee.demand(self):
            return None
        without = self._retries.fresh if used else set()
        if CHECK not in without and (job := self._check_job()):
            self._running[CHECK] = job
            return job
        last_call = self._queue.last_call
        turn = self._queue.take(without, promote=not self._check.under_way)
        if turn is None:
            # The space may have run out just now, which makes room for promotions.
            return Referee.start(self, slot, used) if self._queue.last_call != last_call else None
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

    def hear(self, number: int, message: Progress) -> bool | None:
        """Returns the verdict, when the trial is waiting for one."""
        if number == CHECK or not isinstance(message, Noticed | StepsLogged | EpochDone):
            return self._check.on_message(self._running[number], message)
        if isinstance(message, Noticed):
            self._advisor.say(message.text)
        elif isinstance(message, StepsLogged):
            self._steps[number].add(message.points)
        else:
            trial = self.record.state.trials[number]
            self._recorder.write(Trained(number, **vars(message)))
            self._losses.pop(number, None)
            self._retries.on_success(number)
            self._advisor.after_epoch(trial)
            self.check_budget()
            return self._judge(trial)
        return None

    def conclude(self, number: int, exits: Sequence[Exited]) -> None:
        """For when every rank has left the trainable, or one of them with an error."""
        job, broken = self._leave(number), next((e for e in exits if e.error), None)
        self._shortcuts.on_exit(exits)
        if broken and broken.how == "disk full":
            self.ending = DISK_FULL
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
                ended = ended or (None if self.ending else Ended(number, "completed"))
            self._end(replace(ended, seeds=exits[0].seeds) if ended else Ended(number, "interrupted"))
            if ended:
                self._advisor.after_trial(trial, exits)

    def lose(self, number: int, cause: str) -> None:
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
        self._advisor.name_unread()
        self._check.clear()
        if self.ending is None and self._queue.set_aside:
            self.ending = endings.unresumable([self.record.state.trials[n] for n in self._queue.set_aside])
        if self.ending is None or not self.ending.urgent:
            self._queue.admit_no_more()
            self._stop_waiting(pool=0)
        ending = self.ending or Ending(
            "completed" if self.record.state.best or self._trained_alone() else "failed"
        )
        self._recorder.write(Closed(ending.status, ending.reason))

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
        resumed = bool(job.checkpoint) and not job.evaluating and (bool(trial.waited_at) or not outside)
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
            if self.ending is None:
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
        unchecked_promotion = faithful is None and trial.parked and self._promotes
        over = outcome.settled(trial) or (not trial.parked and self._may_wait(trial))
        return faithful is False or unchecked_promotion or bool(over) or number in self._retries.from_start

    def _job(self, trial: TrialState, from_start: bool) -> Job:
        space, folder = self.space, self.record.folder.trial(trial.number)
        checkpoint = folder.epoch_checkpoint(trial.resume_epoch) if trial.resume_epoch else None
        checkpoint = None if from_start else checkpoint
        observed = self._promotes and not checkpoint and not self._single and self._check.needs_reference
        if checkpoint and not checkpoint.exists():
            self._advisor.say(f"{checkpoint} is gone, so trial {trial.number} trains its epochs again.")
            checkpoint = None
        spent = sum(done.seconds for done in trial.epochs[: trial.resume_epoch]) if checkpoint else 0.0
        uri, sweep = self._mlflow_uri, self.record.header.id
        return Job(
            trainable=space.trainable,
            params=trial.params,
            standing=copy.deepcopy(trial.standing),
            folder=folder.path,
            workdir=self._workdir,
            number=trial.number,
            seed=space.seed,
            threads=threads_for(space.resources.cpus),
            checkpoint_every=space.checkpoints.every,
            checkpoint=checkpoint,
            recorded_epochs=len(trial.epochs),
            judged=asha.is_judged(trial),
            may_wait=bool(space.asha and space.asha.promote) and not self._single,
            options=self._options,
            seconds_left=None if space.limits.trial_time is None else space.limits.trial_time - spent,
            mlflow=RunAddress(uri, experiment_name(space), sweep, trial.number) if uri else None,
            last_epoch=len(trial.epochs) if self._settled(trial) else None,
            # With a first rung after epoch 1, every trial trains the epoch before it straight on.
            observe_from=max(1, space.rungs[0] - 1) if observed else None,
            harmless=None if self._single else self._shortcuts.harmless,
            watch_weights=self._advisor.weights_tell(self.record.state),
            varies_seed=space.confirm is not None and not self._single,
        )

    def _judge(self, trial: TrialState) -> bool | None:
        if (
            trial.waiting_at is None
            or not self.space.asha
            or not asha.is_judged(trial)
            or outcome.settled(trial)
        ):
            return None
        if self._may_wait(trial):
            verdict = asha.judge_patiently(self.record.state, trial, self.space.asha, self._queue.last_call)
            if not verdict.go_on:
                return False  # not yet, so there is no verdict to record
        else:
            verdict = asha.judge(self.record.state, trial, self.space.asha)
        self._recorder.write(verdict)
        return verdict.go_on

    def _may_wait(self, trial: TrialState) -> bool:
        promoting = bool(self.space.asha and self.space.asha.promote) and asha.is_judged(trial)
        return promoting and trial.waiting_at is not None and trial.epochs[-1].whole

    def _settled(self, trial: TrialState) -> Ended | None:
        return outcome.settled(trial) or (Ended(trial.number, "waiting") if self._may_wait(trial) else None)

    def _stop_waiting(self, pool: int) -> None:
        for verdict in asha.beyond_the_pool(self._queue.review(), pool):
            self._recorder.write(verdict, Ended(verdict.number, "stopped"))

    def _end(self, ended: Ended) -> None:
        state = self.record.state
        trial = state.trials[ended.number]
        if ended.status == "completed" and trial.score is None and not self._single:
            ended = Ended(trial.number, "failed", outcome.missing_metric(trial))
            if all(other.standing.score is None for other in state.trials):
                self.ending = Ending(
                    "failed", f"Trial {trial.number} ended with no score, so others would too."
                )
        self._recorder.write(ended)
        self._steps.pop(trial.number, None)
        if ended.status == "waiting":
            self._stop_waiting(self._pool)
        elif len(self._first_ended) < endings.MOST_FAILURES_WITH_PROMOTION:
            self._first_ended.append(trial)
            if self.demand():
                self.ending = endings.hopeless(self._first_ended, state)
