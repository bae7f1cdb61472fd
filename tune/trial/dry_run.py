"""Runs a trainable's first epochs and keeps nothing, to find mistakes before a sweep does."""

import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tune.fidelity import Comparison, compare, left_changed
from tune.protocol import (
    CONTINUE,
    Channel,
    Decision,
    EpochDone,
    Exited,
    Job,
    Message,
    Observed,
    ReferenceSaved,
)
from tune.scoring import Objective, RunningScore
from tune.storage.frozen import FrozenFolder
from tune.storage.layout import SweepFolder, TrialFolder
from tune.storage.trials import trial_objective
from tune.trial.attempt import attempt
from tune.trial.devices import choose_device
from tune.trial.distributed import DistContext
from tune.trial.output import printing_to
from tune.trial.reuse import WarmProcess
from tune.trial.snapshot import OWN_ENTRY
from tune.trial.tensors import read
from tune.trial.weights import sample_of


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


class _Recording:
    """A link that keeps what a run says."""

    def __init__(self, folder: Path) -> None:
        self.folder = TrialFolder(folder)
        self.epochs: list[EpochDone] = []
        self.observed: Observed | None = None
        self.exited = Exited("halted")
        self.seconds = 0.0

    @property
    def start_files(self) -> Path:
        return self.folder.path / "start-files"

    def send(self, message: Message) -> None:
        if isinstance(message, EpochDone):
            self.epochs.append(message)
        elif isinstance(message, Observed):
            self.observed = message
        elif isinstance(message, ReferenceSaved) and self.folder.files.exists():
            shutil.copytree(self.folder.files, self.start_files, symlinks=True)

    def decision(self) -> Decision:
        return CONTINUE

    def halted(self) -> bool:
        return False

    def first_epoch(self, objective: Objective, update: float) -> Observed:
        """For comparing two runs from the start."""
        path, first = self.folder.epoch_checkpoint(1), self.epochs[0].values if self.epochs else {}
        stored = read(path) if path.exists() else {}
        weights = sample_of([entry for name, entry in stored.items() if name != OWN_ENTRY])
        values = {name: value for name, value in first.items() if objective.is_metric_or_loss(name)}
        return Observed(1, values, weights, update, {})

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
        )


class DryRunner:
    """Runs a trainable in this process, in folders under `scratch`."""

    def __init__(
        self,
        trainable: str,
        objective: Objective,
        seed: int,
        threads: int,
        scratch: Path,
        torchrun: bool = True,
    ) -> None:
        self._job = Job(
            trainable,
            {},
            RunningScore(objective),
            scratch,
            Path.cwd(),
            seed=seed,
            threads=threads,
            frozen=FrozenFolder(SweepFolder(scratch).frozen),
            torchrun=torchrun,
        )
        self._objective, self._dist_context = objective, DistContext(choose_device())

    def first_epoch(self, params: dict[str, Any]) -> DryRun:
        return self._run(attempt, params=params).summary()

    def check_shortcuts(
        self, params: dict[str, Any], warm: bool, resume: bool
    ) -> tuple[DryRun, dict[str, Comparison]]:
        """Must be the first run. A resume is not judged where the trainable cannot pause after epoch 1."""
        process, self._job = WarmProcess(self._objective.metric), replace(self._job, params=params)
        found = {}
        with process.watching():
            first = self._run(process.run, epochs=1 + resume, observe_from=1, harmless=frozenset())
            if first.exited.error:
                return first.summary(), {}
            if warm:
                found["warm"] = self._check_warm(process, first)
        if first.observed:
            found["resume"] = self._check_resume(first, first.observed)
        return first.summary(), found

    def _check_warm(self, process: WarmProcess, first: _Recording) -> Comparison:
        update, latest = first.observed.update if first.observed else 0.0, first
        repeats: list[Observed] = []
        while not latest.exited.left_changed:
            latest = self._run(process.run)
            if latest.exited.error:
                return Comparison(False, f"a second run in one process failed ({latest.exited.error})")
            repeats.append(latest.first_epoch(self._objective, update))
            if comparison := compare(first.first_epoch(self._objective, update), repeats):
                return replace(comparison, reason=f"in a second run in one process, {comparison.reason}")
        return Comparison(False, left_changed(latest.exited.left_changed))

    def _check_resume(self, first: _Recording, reference: Observed) -> Comparison:
        repeats: list[Observed] = []
        checkpoint = first.folder.reference_checkpoint
        while True:
            again = self._run(attempt, files=first.start_files, checkpoint=checkpoint, epochs=2, **_SCRATCH)
            if again.observed is None:
                return Comparison(False, f"its check failed ({again.exited.error or 'the loop ended early'})")
            repeats.append(again.observed)
            if comparison := compare(reference, repeats):
                return comparison

    def _run(
        self,
        run: Callable[[Job, DistContext, Channel], Exited],
        epochs: int = 1,
        files: Path | None = None,
        **job: Any,
    ) -> _Recording:
        channel = _Recording(Path(tempfile.mkdtemp(dir=self._job.folder)))
        if files is not None and files.exists():
            shutil.copytree(files, channel.folder.files, symlinks=True)
        objective = trial_objective(self._objective, job.get("params", self._job.params))
        job |= {"running_score": RunningScore(objective), "last_epoch": min(epochs, objective.epochs)}
        began = time.monotonic()
        with printing_to(channel.folder.log):
            channel.exited = run(
                replace(self._job, folder=channel.folder.path, **job),
                self._dist_context,
                channel,
            )
        channel.seconds = time.monotonic() - began
        return channel


_SCRATCH: dict[str, Any] = {"scratch": True, "observe_from": 0, "harmless": frozenset()}
