"""Runs the resume check: one epoch that a trial trained straight on is trained again from its checkpoint."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import replace

from tune.driver.resuming import Resuming
from tune.fidelity import compare, names_in
from tune.protocol import Job, Observed, Progress, ReferenceSaved
from tune.scoring import RunningScore
from tune.storage.layout import SweepFolder, TrialFolder

# The number of the check's own jobs, which belong to no trial.
CHECK = -1


class ResumeCheck:
    """Holds the reference epoch, makes the jobs that repeat it, and records the result."""

    def __init__(self, folder: SweepFolder, resuming: Resuming) -> None:
        self._folder, self._resuming = folder.resume_check, resuming
        # The reference's checkpoint and files; and the folder in which the check's jobs run.
        self._start, self._run = TrialFolder(self._folder / "start"), TrialFolder(self._folder / "run")
        # The running job that is to give the reference.
        self._source: int | None = None
        self._trial: int | None = None
        self._reference: Observed | None = None
        self._repeats: list[Observed] = []
        self._described = False

    @property
    def needs_reference(self) -> bool:
        return self._resuming.is_exact is None and self._trial is None

    @property
    def under_way(self) -> bool:
        """Promotions wait meanwhile, since each would have to train again from the start."""
        return self._resuming.is_exact is None and (self._source is not None or self._reference is not None)

    @property
    def reference_trial(self) -> int | None:
        return self._trial if self._reference else None

    def expect_reference(self, number: int) -> None:
        self._source = number

    def straight_job(self, job: Job) -> Job:
        """A scratch copy of a trial's job, which gives the reference."""
        self.expect_reference(CHECK)
        return self._scratch(job)

    def resumed_job(self, job: Job) -> Job:
        """A scratch copy of the reference trial's job, which repeats the reference's epoch."""
        job = replace(self._scratch(job), checkpoint=self._start.reference_checkpoint, observe_from=0)
        if self._start.files.exists():
            shutil.copytree(self._start.files, self._run.files, symlinks=True)
        return job

    def on_message(self, job: Job, message: Progress) -> bool | None:
        """Returns True to a worker that waits."""
        if isinstance(message, ReferenceSaved):
            self._take_reference(job, message)
            return True
        self._described |= isinstance(message, Observed) and job.scratch
        if isinstance(message, Observed) and job.scratch and job.checkpoint:
            self._repeats.append(message)
        elif isinstance(message, Observed) and job.number == self._source and self._trial is not None:
            # An epoch that has diverged looks the same however it was begun.
            self._reference = message if all(map(math.isfinite, message.values.values())) else None
            self.on_exit(job.number)
        return None

    def on_exit(self, number: int) -> None:
        """A job that leaves with its reference unfinished makes way for another."""
        if number == self._source:
            self._source, self._trial = None, self.reference_trial

    def decide(self) -> None:
        """For when one of the check's jobs has ended in order."""
        if self._reference is None or not self._described:
            self.give_up("the loop ended before the epoch that was to be compared")
        elif self._repeats and (comparison := compare(self._reference, self._repeats)):
            self._resuming.on_checked(comparison.reason)
            self.clear()

    def give_up(self, cause: str) -> None:
        self._resuming.on_checked(f"its check failed ({cause})")
        self.clear()

    def on_lost_state(self, paths: Sequence[str]) -> None:
        """The reference's trial cannot resume. That says nothing of others, so the check starts over."""
        assert self._trial is not None
        self._resuming.on_lost_state(self._trial, paths)
        self._source = self._trial = self._reference = None
        self._repeats.clear()
        self.clear()

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _take_reference(self, job: Job, saved: ReferenceSaved) -> None:
        folder = TrialFolder(job.folder, job.version)
        # A trial that changes what another has lost would fail before the comparison, as that one did.
        if not self.needs_reference or self._resuming.lost_names.intersection(names_in(saved.changed)):
            folder.reference_checkpoint.unlink()
            return
        self._source, self._trial = job.number, job.number if job.rerun_of is None else job.rerun_of
        shutil.rmtree(self._start.path, ignore_errors=True)
        self._start.working_checkpoints.mkdir(parents=True)
        folder.reference_checkpoint.rename(self._start.reference_checkpoint)
        if folder.files.exists():
            shutil.copytree(folder.files, self._start.files, symlinks=True)

    def _scratch(self, job: Job) -> Job:
        shutil.rmtree(self._run.path, ignore_errors=True)
        self._run.path.mkdir(parents=True)
        objective, self._described = job.running_score.objective, False
        return replace(
            job,
            number=CHECK,
            rerun_of=job.number,
            folder=self._run.path,
            running_score=RunningScore(objective),
            recorded_epochs=objective.epochs,
            replaces=False,
            version=0,
            last_epoch=None,
            mlflow=None,
            scratch=True,
        )
