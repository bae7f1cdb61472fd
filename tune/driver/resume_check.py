"""The resume check: before the first promotion, the reference epoch is trained again from its checkpoint."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import replace

from tune.checkpoint.resume.comparison import compare
from tune.driver.attempts import Attempt
from tune.driver.exits import Outcome
from tune.driver.search import Search
from tune.protocol.job import Job
from tune.protocol.messages import Exited, Observed, Progress
from tune.storage.layout import TrialFolder


class ResumeCheck:
    """Starts the check's next attempt, once a promotion depends on it."""

    def __init__(self, search: Search) -> None:
        self._search = search

    def num_ready(self, running: Collection[Attempt]) -> int:
        """The search counts the promotion, whose slot the check takes."""
        return 0

    def start(self, slot: int, running: Collection[Attempt]) -> Attempt | None:
        search, reference, trials = self._search, self._search.reference, self._search.record.state.trials
        is_running = any(isinstance(attempt, CheckAttempt) for attempt in running)
        if is_running or search.stop_reason or search.resuming.is_exact is not None:
            return None
        if (promotion := search.queue.next_promotion()) is None:
            return None
        if reference.epoch and reference.trial is not None:
            trial = trials[reference.trial]
            return CheckAttempt(search, search.jobs.build(trial, True, trial.trainings[0]), resumes=True)
        trial = trials[promotion.number]
        if reference.under_way or trial.between_repeats or not trial.can_pause:
            return None
        if search.resuming.lost_names:
            return None  # it would most likely lose them too
        # The promotion can train straight on, and be the reference. But not one from an earlier launch:
        # the code may have changed since, and then its epochs would not be the recorded ones.
        if trial.number in search.begun_here:
            return None
        job = search.jobs.build(trial, from_start=True)
        return None if job.check.observe_from is None else CheckAttempt(search, job, resumes=False)


class CheckAttempt(Attempt):
    """A scratch copy of a trial's job. It repeats the reference's epoch if it `resumes`, or else gives it."""

    kind = "resume check"

    def __init__(self, search: Search, job: Job, resumes: bool) -> None:
        self._search, self._reference, self._described = search, search.reference, False
        folder, start = TrialFolder(search.record.folder.resume_check / "run"), search.reference.folder
        shutil.rmtree(folder.path, ignore_errors=True)
        folder.path.mkdir(parents=True)
        if not resumes:
            search.reference.expect_from(self)
        elif start.files.exists():
            shutil.copytree(start.files, folder.files, symlinks=True)
        scratch = Job(
            job.program,
            replace(job.trial, mlflow=None),
            replace(job.epochs, recorded_epochs=job.epochs.objective.epochs, replaces=False, last_epoch=None),
            replace(job.files, folder=folder, checkpoint=start.reference_checkpoint if resumes else None),
            replace(job.check, scratch=True, observe_from=0 if resumes else job.check.observe_from),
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
        if outcome.meaning == "state lost":
            # That says nothing of other trials, so the check starts over.
            self._search.resuming.on_lost_state(self.job.trial.number, exits[0].lost)
            reference.clear()
        elif outcome.meaning == "lost" or (self._search.stop_reason and not outcome.error):
            return
        elif outcome.error or reference.epoch is None or not self._described:
            cause = outcome.error or "the loop ended before the epoch that was to be compared"
            self._conclude(f"its check failed ({cause})")
        elif reference.repeats and (comparison := compare(reference.epoch, reference.repeats)):
            self._conclude(comparison.reason)

    def _conclude(self, why_not_exact: str | None) -> None:
        self._search.resuming.on_checked(why_not_exact)
        self._reference.clear()
