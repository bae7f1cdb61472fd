"""Runs a trainable's first epochs and keeps nothing, to find mistakes before a sweep does."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tune.fidelity import Comparison, compare, lacks, names_in
from tune.protocol import (
    CONTINUE,
    Decision,
    EpochDone,
    Exited,
    Job,
    Message,
    Observed,
    ReferenceSaved,
    Warned,
)
from tune.scoring import RunningScore
from tune.storage.frozen import FrozenFolder
from tune.storage.layout import SweepFolder, TrialFolder
from tune.storage.trials import trial_objective
from tune.system.sources import PinnedSources
from tune.trial.devices import choose_device
from tune.worker.launcher import Launcher
from tune.worker.messages import Placement, TemplateSpec


@dataclass(frozen=True)
class DryRun:
    """What a first epoch showed."""

    values: dict[str, float]
    seconds: float
    setup_seconds: float
    error: str | None
    traceback: str | None
    unread: list[str]
    rejected: bool = False
    warnings: Sequence[str] = ()


class _Recording:
    """A link that keeps what a run says."""

    def __init__(self, folder: Path) -> None:
        self.folder = TrialFolder(folder)
        self.epochs: list[EpochDone] = []
        self.observed: Observed | None = None
        self.exited = Exited("halted")
        self.seconds = 0.0
        self.warnings: list[str] = []

    @property
    def start_files(self) -> Path:
        return self.folder.path / "start-files"

    def send(self, message: Message) -> None:
        if isinstance(message, EpochDone):
            self.epochs.append(message)
        elif isinstance(message, Warned):
            self.warnings.append(message.text)
        elif isinstance(message, Observed):
            self.observed = message
        elif isinstance(message, ReferenceSaved) and self.folder.files.exists():
            shutil.copytree(self.folder.files, self.start_files, symlinks=True)

    def decision(self) -> Decision:
        return CONTINUE

    def halted(self) -> bool:
        return False

    def summary(self) -> DryRun:
        first, exited = next(iter(self.epochs), EpochDone(0, {}, 0.0)), self.exited
        setup_seconds = self.seconds - sum(done.seconds for done in self.epochs)
        return DryRun(
            first.values,
            first.seconds,
            setup_seconds,
            "it returned before its first epoch" if exited.did_nothing else exited.error,
            exited.traceback,
            [*exited.unread],
            exited.how == "rejected" or exited.did_nothing,
            self.warnings,
        )


class DryRunner:
    """Runs a trainable as a sweep would, each time in a new process, in folders under the job's."""

    def __init__(self, job: Job) -> None:
        scratch = SweepFolder(job.folder)
        self._job = replace(job, frozen=FrozenFolder(scratch.frozen), judged=True)
        placement = Placement((str(choose_device()),))
        self.launcher = Launcher(
            TemplateSpec(
                job.trainable,
                job.workdir,
                job.folder / "cache",
                PinnedSources(job.folder / "sources"),
                job.hash_seed,
                placement,
                job.torchrun,
                log=scratch.log,
            )
        )

    def first_epoch(self, params: dict[str, Any]) -> DryRun:
        return self._run(params).summary()

    def check_resume(self, params: dict[str, Any]) -> tuple[DryRun, Comparison | None]:
        """Also trains the second epoch, straight on and from the checkpoint, if the trainable can pause."""
        first = self._run(params, epochs=2, observe_from=1, compares_variables=True)
        resumed = {"checkpoint": first.folder.reference_checkpoint, "scratch": True, "observe_from": 0}
        repeats: list[Observed] = []
        comparison = None
        while first.observed and not first.exited.error and comparison is None:
            again = self._run(params, 2, first.start_files, compares_variables=True, **resumed)
            if again.exited.lost:
                comparison = Comparison(False, lacks(names_in(again.exited.lost)))
            elif again.observed is None:
                comparison = Comparison(
                    False, f"its check failed ({again.exited.error or 'the loop ended early'})"
                )
            else:
                repeats.append(again.observed)
                comparison = compare(first.observed, repeats)
        return first.summary(), comparison

    def _run(
        self, params: dict[str, Any], epochs: int = 1, files: Path | None = None, **job: Any
    ) -> _Recording:
        channel = _Recording(Path(tempfile.mkdtemp(dir=self._job.folder)))
        if files is not None and files.exists():
            shutil.copytree(files, channel.folder.files, symlinks=True)
        objective = trial_objective(self._job.running_score.objective, params)
        job |= {"running_score": RunningScore(objective), "last_epoch": min(epochs, objective.epochs)}
        began = time.monotonic()
        channel.exited = self.launcher.run(
            replace(self._job, params=params, folder=channel.folder.path, **job), channel
        )
        channel.seconds = time.monotonic() - began
        return channel
