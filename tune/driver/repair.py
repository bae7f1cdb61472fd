"""Trains again what is needed to replace a checkpoint that was deleted or cut short."""

import shutil
from collections.abc import Callable
from dataclasses import replace

from tune.protocol import Job, Progress, Rewritten
from tune.reporting.checkpoints import describe_loss, retrained
from tune.scoring import RunningScore
from tune.search.stop_reasons import StopReason
from tune.storage import frozen
from tune.storage.events import Retrained
from tune.storage.recorder import Recorder
from tune.storage.trials import Training, TrialState

# The number of the job that replaces a checkpoint of a trial that will not run again.
REPAIR = -2


class Repair:
    """A trial that goes on replaces its own checkpoints. The winner's get a job in a scratch folder."""

    def __init__(self, recorder: Recorder, warn: Callable[[str], None]) -> None:
        self._recorder, self._record, self._warn = recorder, recorder.record, warn
        self._scratch = recorder.record.folder.repair

    def due(self) -> TrialState | None:
        """The winner or a trial on the front, if it lacks a checkpoint. No trial may be running."""
        state = self._record.state
        if self._record.header.kind == "single":
            results = [trial for trial in state.trials if trial.status == "completed"]
        else:
            results = state.front if state.objective.others else state.leaders(1)
        return next(filter(self._record.lost_epochs, filter(self._record.keeps, results)), None)

    def in_scratch(self, job: Job) -> Job:
        """Makes a trial's job from the start into one that changes nothing of the trial's."""
        self.clear()
        self._scratch.path.mkdir()
        return replace(
            job,
            number=REPAIR,
            rerun_of=job.number,
            folder=self._scratch.path,
            running_score=RunningScore(job.running_score.objective),
            rewrite=self._record.lost_epochs(self._record.state.trials[job.number]),
            last_epoch=None,
            observe_from=None,
            mlflow=None,
            scratch=True,
        )

    def announce(self, job: Job) -> None:
        if not job.rewrite:
            return
        trial, training = self._subject(job)
        folder, lost = self._record.folder_of(trial, training), min(job.rewrite)
        names = (name for name, epoch in training.checkpoint_epochs.items() if epoch == lost and job.scratch)
        path = next(map(folder.checkpoint, names), folder.epoch_checkpoint(lost))
        start = f"its checkpoint of epoch {int(job.checkpoint.stem)}" if job.checkpoint else "its start"
        last = max(job.rewrite) if job.scratch else job.recorded_epochs
        self._warn(
            f"{describe_loss(path)} Trial {trial.number} goes "
            f"back to {start}, and trains up to epoch {last} again."
        )

    def on_message(self, job: Job, message: Progress) -> None:
        if not isinstance(message, Rewritten):
            return
        trial, training = self._subject(job)
        if job.scratch:
            folder = self._record.folder_of(trial, training)
            folder.working_checkpoints.mkdir(parents=True, exist_ok=True)
            if self._scratch.frozen_list.exists():
                frozen.add_to_list(folder, frozen.needed_by(self._scratch))
            self._scratch.rewritten_checkpoint(message.epoch).replace(
                folder.rewritten_checkpoint(message.epoch)
            )
        self._recorder.write(Retrained(trial.number, message.epoch, message.value, training.repeat))
        if message.epoch == training.running_score.best_epoch:
            for text in retrained(trial, training.repeat):
                self._warn(text)

    def on_exit(self, job: Job, error: str | None) -> StopReason | None:
        """Why the sweep has failed, if the scratch job has left a checkpoint lacking."""
        trial, _ = self._subject(job)
        if not (lost := self._record.lost_epochs(trial)):
            return None
        cause = error or f"this time it diverged or ended before epoch {min(lost)} was over"
        return StopReason(
            "failed", f"The lost checkpoint of trial {trial.number} could not be trained again: {cause}"
        )

    def clear(self) -> None:
        shutil.rmtree(self._scratch.path, ignore_errors=True)

    def _subject(self, job: Job) -> tuple[TrialState, Training]:
        trial = self._record.state.trials[
            job.rerun_of if job.scratch and job.rerun_of is not None else job.number
        ]
        return trial, trial.trainings[job.repeat]
