"""Decides what runs next and how each trial ends, and has it recorded. It knows nothing of processes."""

import copy
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tune.driver.advisor import Advisor
from tune.messages import EpochDone, Exited, Job, Noticed, RunAddress, StepsLogged, threads_for
from tune.record.events import Closed, Ended, Launched, Started, Trained
from tune.record.recorder import Recorder
from tune.record.state import TrialState
from tune.record.steps import StepWriter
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

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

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

    def start(self, slot: int) -> Job | None:
        turn = self._queue.take() if self.demand() else None
        if turn is None:
            return None
        started = Started(turn.number, slot)
        self._recorder.write(*([started] if isinstance(turn, TrialState) else [turn, started]))
        trial = self.record.state.trials[turn.number]
        self._steps[trial.number] = StepWriter(self.record.folder.trial(trial.number).steps)
        return self._job(trial)

    def hear(self, number: int, message: EpochDone | StepsLogged | Noticed) -> bool | None:
        """Returns the verdict, when the trial is waiting for one."""
        if isinstance(message, Noticed):
            self._advisor.say(message.text)
        elif isinstance(message, StepsLogged):
            self._steps[number].add(message.points)
        else:
            trial = self.record.state.trials[number]
            self._recorder.write(Trained(number, **vars(message)))
            self._losses.pop(number, None)
            self._advisor.after_epoch(trial)
            self.check_budget()
            return self._judge(trial)
        return None

    def conclude(self, number: int, exits: Sequence[Exited]) -> None:
        """For when every rank has left the trainable, or one of them with an error."""
        trial, broken = self.record.state.trials[number], next((e for e in exits if e.error), None)
        ended = self._settled(trial)
        if broken is None:
            self._end(ended or Ended(number, "interrupted"))
            if ended:
                self._advisor.after_trial(trial, exits)
        elif ended and ended.status == "diverged":
            self._end(ended)
        elif broken.how == "disk full":
            self.ending = DISK_FULL
        elif broken.in_setup and trial.resume_epoch:
            # This set-up worked before, so the cause lies outside the trial. Its checkpoint is worth keeping.
            self._queue.set_aside.add(number)
            self._end(Ended(number, "interrupted", broken.error, broken.traceback))
        else:
            self._end(Ended(number, "failed", broken.error, broken.traceback))

    def lose(self, number: int, cause: str) -> None:
        """The trial's workers died. It goes on from its checkpoint in another slot, but not for ever."""
        self._losses[number] += 1
        trial = self.record.state.trials[number]
        if ended := self._settled(trial):
            self._end(ended)
        elif self._losses[number] >= MOST_LOSSES:
            self.fail(number, f"{cause}, {MOST_LOSSES} times in a row")
        else:
            self._recorder.write(Ended(number, "interrupted", cause))

    def fail(self, number: int, cause: str) -> None:
        self._end(Ended(number, "failed", cause))

    def close(self) -> None:
        self._advisor.name_unread()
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

    def _job(self, trial: TrialState) -> Job:
        space, folder = self.space, self.record.folder.trial(trial.number)
        checkpoint = folder.epoch_checkpoint(trial.resume_epoch) if trial.resume_epoch else None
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
