"""The reference of the resume check: an epoch that a trial trained straight on, and the checkpoint before it.

Any trial may give it on its way, so that the check mostly costs just one more epoch.
"""

import math
import shutil

from tune.checkpoint.resume.comparison import names_in
from tune.driver.attempts import Attempt
from tune.driver.resuming import Resuming
from tune.protocol.messages import Observed, Progress, ReferenceSaved
from tune.storage.layout import SweepFolder, TrialFolder


class Reference:
    """Takes the first one that an attempt offers, and keeps it until the check is made."""

    def __init__(self, folder: SweepFolder, resuming: Resuming) -> None:
        self._scratch, self._resuming = folder.resume_check, resuming
        # It has the checkpoint, and the trial's files as they were then.
        self.folder = TrialFolder(self._scratch / "start")
        self.trial: int | None = None
        self.epoch: Observed | None = None
        # That epoch, each time that it was trained again from the checkpoint.
        self.repeats: list[Observed] = []
        self._giver: Attempt | None = None

    @property
    def is_needed(self) -> bool:
        return self._resuming.is_exact is None and self.trial is None

    @property
    def under_way(self) -> bool:
        """Promotions wait meanwhile, since each would have to train again from the start."""
        return self._resuming.is_exact is None and (self._giver is not None or self.epoch is not None)

    def expect_from(self, attempt: Attempt) -> None:
        self._giver = attempt

    def on_message(self, attempt: Attempt, message: Progress) -> None:
        if isinstance(message, ReferenceSaved):
            self._take_checkpoint(attempt, message)
            attempt.is_waiting = True
        elif isinstance(message, Observed) and attempt is self._giver and self.trial is not None:
            # An epoch that has diverged looks the same however it was begun.
            self.epoch = message if all(map(math.isfinite, message.values.values())) else None
            self.on_exit(attempt)

    def on_exit(self, attempt: Attempt) -> None:
        """An attempt that leaves with its reference unfinished makes way for another."""
        if attempt is self._giver:
            self._giver, self.trial = None, self.trial if self.epoch else None

    def clear(self) -> None:
        self._giver = self.trial = self.epoch = None
        self.repeats.clear()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _take_checkpoint(self, attempt: Attempt, saved: ReferenceSaved) -> None:
        own = attempt.job.files.folder
        # A trial that changes what another has lost would fail before the comparison, as that one did.
        is_lossy = self._resuming.lost_names.intersection(names_in(saved.changed))
        is_wanted = self._giver in (None, attempt) and (attempt.job.check.scratch or not is_lossy)
        if not (self.is_needed and is_wanted):
            own.reference_checkpoint.unlink()
            return
        self._giver, self.trial = attempt, attempt.job.trial.number
        shutil.rmtree(self.folder.path, ignore_errors=True)
        self.folder.working_checkpoints.mkdir(parents=True)
        own.reference_checkpoint.rename(self.folder.reference_checkpoint)
        if own.files.exists():
            shutil.copytree(own.files, self.folder.files, symlinks=True)
