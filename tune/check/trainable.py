"""Runs a trainable's first epochs and keeps nothing, to find mistakes before a sweep does."""

import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from tune.checkpoint.resume.comparison import Comparison, compare, lacks, names_in
from tune.protocol.job import CheckPlan, EpochPlan, Files, Job, Program, TrialSpec
from tune.protocol.messages import Channel, EpochDone, Exited, Message, Observed, ReferenceSaved, Warned
from tune.scoring.objective import Objective, RunningScore
from tune.storage.frozen import FrozenFolder
from tune.storage.layout import SweepFolder, TrialFolder
from tune.storage.trials import trial_objective
from tune.worker.devices import choose_device
from tune.worker.launcher import Launcher
from tune.worker.messages import TemplateSpec


class DryRun(Channel):
    """One attempt, and all that it has said."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.start_files = TrialFolder(folder), folder / "start-files"
        self.epochs: list[EpochDone] = []
        self.warnings: list[str] = []
        self.observed: Observed | None = None
        self.exited, self.setup_seconds = Exited("halted"), 0.0

    @property
    def first(self) -> EpochDone:
        return self.epochs[0] if self.epochs else EpochDone(0, {}, 0.0)

    @property
    def rejection(self) -> str | None:
        if self.exited.did_nothing:
            return "it returned before its first epoch"
        return self.exited.error if self.exited.how == "rejected" else None

    def send(self, message: Message) -> None:
        if isinstance(message, EpochDone):
            self.epochs.append(message)
        elif isinstance(message, Warned):
            self.warnings.append(message.text)
        elif isinstance(message, Observed):
            self.observed = message
        elif isinstance(message, ReferenceSaved) and self.folder.files.exists():
            shutil.copytree(self.folder.files, self.start_files, symlinks=True)


class DryRunner:
    """Runs a trainable as a sweep would, each time in a new process, in folders under `scratch`."""

    def __init__(self, program: Program, objective: Objective, seed: int, scratch: Path) -> None:
        self._program, self._objective, self._seed = program, objective, seed
        self._scratch = SweepFolder(scratch)
        self.launcher = Launcher(TemplateSpec.alone(program, choose_device(), scratch, self._scratch.log))

    def first_epoch(self, params: dict[str, Any]) -> DryRun:
        return self._run(params, 1, CheckPlan())

    def check_resume(self, params: dict[str, Any]) -> tuple[DryRun, Comparison | None]:
        """Also trains the second epoch, straight on and from the checkpoint, if the trainable can pause."""
        check = CheckPlan(compares_variables=True, observe_from=1)
        first, comparison = self._run(params, 2, check), None
        repeats: list[Observed] = []
        while first.observed and not first.exited.error and comparison is None:
            again = self._run(params, 2, replace(check, observe_from=0, scratch=True), after=first)
            if again.exited.lost:
                comparison = Comparison(False, lacks(names_in(again.exited.lost)))
            elif again.observed is None:
                cause = again.exited.error or "the loop ended early"
                comparison = Comparison(False, f"its check failed ({cause})")
            else:
                repeats.append(again.observed)
                comparison = compare(first.observed, repeats)
        return first, comparison

    def _run(
        self, params: dict[str, Any], epochs: int, check: CheckPlan, after: DryRun | None = None
    ) -> DryRun:
        run = DryRun(Path(tempfile.mkdtemp(dir=self._scratch.path)))
        if after and after.start_files.exists():
            shutil.copytree(after.start_files, run.folder.files, symlinks=True)
        objective = trial_objective(self._objective, params)
        checkpoint = after.folder.reference_checkpoint if after else None
        job = Job(
            self._program,
            TrialSpec(params, seed=self._seed),
            EpochPlan(RunningScore(objective), last_epoch=min(epochs, objective.epochs), judged=True),
            Files(run.folder, checkpoint, frozen=FrozenFolder(self._scratch.frozen)),
            check,
        )
        began = time.monotonic()
        run.exited = self.launcher.run(job, run)
        run.setup_seconds = time.monotonic() - began - sum(done.seconds for done in run.epochs)
        return run
