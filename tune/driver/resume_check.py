"""The resume check: before the first resume, the reference epoch is trained again from its checkpoint."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import replace

from tune.checkpoint.resume.comparison import compare
from tune.driver.attempts import Attempt
from tune.driver.exits import Outcome
from tune.driver.trials import Trials
from tune.protocol.job import Job
from tune.protocol.messages import Exited, Observed, Progress
from tune.storage.layout import TrialFolder
from tune.storage.trials import TrialState


class ResumeCheck:
    """Starts the check's next attempt, once an interrupted trial or a promotion depends on it."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials

    def num_ready(self, running: Collection[Attempt]) -> int:
        """The queue counts that trial, whose slot the check takes."""
        return 0

    def start(self, slot: int, running: Collection[Attempt]) -> Attempt | None:
        trials, reference, resuming = self._trials, self._trials.reference, self._trials.resuming
        is_running = any(isinstance(attempt, CheckAttempt) for attempt in running)
        if is_running or not trials.has_begun or trials.stop_reason or resuming.is_exact is not None:
            return None
        interrupted = next(filter(resuming.awaits_check, trials.queue.interrupted), None)
        if (trial := interrupted or self._promoted()) is None:
            return None
        if reference.epoch and reference.trial is not None:
            return CheckAttempt(trials, trials.record.state.trials[reference.trial], resumes=True)
        if reference.under_way or not (interrupted or self._needs_a_copy(trial)):
            return None
        return CheckAttempt(trials, trial, resumes=False)

    def _promoted(self) -> TrialState | None:
        promotion = self._trials.queue.next_promotion()
        return self._trials.record.state.trials[promotion.number] if promotion else None

    def _needs_a_copy(self, promoted: TrialState) -> bool:
        """A promotion can train straight on, and be the reference itself.

        But not one from an earlier launch: the code may have changed since, and then its epochs would not be
        the recorded ones.
        """
        resuming = self._trials.resuming
        if promoted.between_repeats or not promoted.can_pause or promoted.number in self._trials.begun_here:
            return False
        # It would most likely lose what others have lost.
        return not resuming.lost_names and promoted.number not in resuming.unchecked


class CheckAttempt(Attempt):
    """A scratch copy of a trial's job. It repeats the reference's epoch if it `resumes`, or else gives it."""

    kind = "resume check"

    def __init__(self, trials: Trials, trial: TrialState, resumes: bool) -> None:
        self._trials, self._reference, self._described = trials, trials.reference, False
        job = trials.jobs.build(trial, from_start=True, training=trial.trainings[0])
        folder, start = TrialFolder(trials.record.folder.resume_check / "run"), trials.reference.folder
        shutil.rmtree(folder.path, ignore_errors=True)
        folder.path.mkdir(parents=True)
        if not resumes:
            trials.reference.expect_from(self)
        elif start.files.exists():
            shutil.copytree(start.files, folder.files, symlinks=True)
        # The record tells when training begins, so the weights need no watching.
        first = next((done.epoch for done in trial.trainings[0].epochs if done.trained), 1)
        last = job.epochs.objective.epochs
        scratch = Job(
            job.program,
            replace(job.trial, mlflow=None),
            replace(job.epochs, recorded_epochs=last, replaces=False, last_epoch=None, watch_weights=False),
            replace(job.files, folder=folder, checkpoint=start.reference_checkpoint if resumes else None),
            replace(job.check, scratch=True, observe_from=0 if resumes else first),
        )
        super().__init__(scratch)

    def on_message(self, message: Progress) -> None:
        self._described |= isinstance(message, Observed)
        if isinstance(message, Observed) and self.job.files.checkpoint:
            self._reference.repeats.append(message)
        else:
            self._reference.on_message(self, message)

    def on_outcome(self, outcome: Outcome, exits: Sequence[Exited]) -> None:
        reference = self._reference
        reference.on_exit(self)
        cause = outcome.error or "its loop gave no epoch to compare"
        if outcome.meaning == "state lost":
            # That says nothing of other trials, so the check starts over.
            self._trials.resuming.on_lost_state(self.job.trial.number, exits[0].lost)
            reference.clear()
        elif outcome.meaning == "lost" or (self._trials.stop_reason and not outcome.error):
            return
        elif reference.epoch is None:  # nothing was resumed yet, so the fault is this trial's own
            self._trials.resuming.on_no_reference(self.job.trial.number, cause)
        elif self.job.files.checkpoint and (outcome.error or not self._described):
            self._conclude(f"its check failed ({cause})")
        elif reference.repeats and (comparison := compare(reference.epoch, reference.repeats)):
            self._conclude(comparison.reason)

    def _conclude(self, why_not_exact: str | None) -> None:
        self._trials.resuming.on_checked(why_not_exact)
        self._reference.clear()
