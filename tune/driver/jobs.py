"""Builds the job that a worker is given for one attempt at a trial."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tune.config import SweepConfig
from tune.driver.reference import Reference
from tune.driver.resuming import Resuming
from tune.driver.trainable_checks import TrainableChecks
from tune.packaging.project import Project
from tune.protocol.job import CheckPlan, EpochPlan, Files, Job, Program, RunAddress, TrialSpec, run_role
from tune.scoring.objective import RunningScore
from tune.search import outcome
from tune.search.stop_reasons import StopReason
from tune.storage import checkpoints, script_files
from tune.storage.bucket.paths import uri_of
from tune.storage.provenance import code_files, code_of
from tune.storage.record import Record
from tune.storage.trials import Training, TrialState
from tune.tracking.address import experiment_name

_SECONDS_FOR_A_BUCKET = 1800


def seed_of(config: SweepConfig, trial: TrialState, repeat: int) -> int:
    """The same for all configurations, so that they differ by their parameters alone."""
    return ((config.seed if trial.seed is None else trial.seed) + repeat) % 2**32


@dataclass(frozen=True)
class JobSettings:
    """What a launch gives to all of its jobs."""

    workdir: Path
    options: Mapping[str, Any] = field(default_factory=dict)
    mlflow_uri: str | None = None
    project: Project | None = None


@dataclass(frozen=True)
class JobBuilder:
    """Turns a trial's record into its next job."""

    record: Record
    settings: JobSettings
    resuming: Resuming
    reference: Reference
    checks: TrainableChecks

    def build(self, trial: TrialState, from_start: bool, training: Training | None = None) -> Job:
        """The job for one of the trial's trainings, by default the latest. A restart is recorded before."""
        config, training = self.record.config, training or trial.training
        folder, in_a_sweep = self.record.folder_of(trial, training), self.record.header.kind == "sweep"
        start = None if from_start else checkpoints.way_back(folder, training)
        checkpoint = folder.epoch_checkpoint(start) if start else None
        running_score, version = training.running_score, training.next_version or training.version
        spent = sum(done.seconds for done in training.epochs[:start]) if checkpoint else 0.0
        may_pause = in_a_sweep and config.may_pause and not training.repeat
        observed = may_pause and not checkpoint and self.reference.is_needed
        # A command that goes on reports all of its epochs, since only it can tell where its checkpoint is.
        goes_on = bool(config.command) and not from_start and script_files.can_go_on(folder)
        spent = sum(done.seconds for done in training.epochs) if goes_on else spent
        spec = TrialSpec(
            trial.params,
            trial.number,
            training.repeat,
            seed=seed_of(config, trial, training.repeat),
            options=self.settings.options,
            varies_seed=in_a_sweep and (config.confirm is not None or trial.objective.repeats > 1),
            # A run has room for one training's parameters and steps.
            mlflow=None if training.repeat else self._run_address(run_role(trial.number, version)),
        )
        epochs = EpochPlan(
            RunningScore(running_score.objective) if from_start or goes_on else copy.deepcopy(running_score),
            recorded_epochs=len(training.epochs),
            replaces=training.next_version is not None or goes_on,
            last_epoch=len(training.epochs) if outcome.settled(trial) or trial.undecided else None,
            judged=in_a_sweep,
            can_pause=in_a_sweep and config.pauses_at_rungs and not trial.is_unjudged,
            watch_weights=self.checks.weights_tell(self.record.state),
            seconds_left=None if config.limits.trial_time is None else config.limits.trial_time - spent,
        )
        every, whole = config.checkpoints.every, config.checkpoints.whole
        files = Files(replace(folder, version=version), checkpoint, every, self.record.frozen, whole)
        files = replace(files, project=self.settings.project, goes_on=goes_on)
        # With a first rung after epoch 1, every trial trains the epoch before it straight on.
        observe_from = max(1, config.decision_epochs[0] - 1) if observed else None
        check = CheckPlan(compares_variables=not self.resuming.is_trusted, observe_from=observe_from)
        program = Program.of(config, self.settings.workdir, self.record.header.hash_seed)
        return Job(program, spec, epochs, files, check)

    def check_script(self) -> StopReason | None:
        """Points out an edit of a command's files. It ends the sweep if new trials would run it unasked."""
        config, workdir, project = self.record.config, self.settings.workdir, self.settings.project
        if not (config.command and self.record.header.launches):
            return None
        now, paths = code_of(config, workdir), code_files(config, workdir)
        for name, digest in self.record.header.launches[-1].code.items():
            changed = f"{name} has changed since this launch began"
            if now.get(name) == digest:
                continue
            if project is None:
                self.checks.say(f"{changed}. New trials run the new version.")
            elif name in paths and paths[name].resolve() in project.unpinned:
                return StopReason("failed", f"{changed}, and lies outside what trials get a copy of.")
            else:
                self.checks.say(f"{changed}. Trials keep its earlier version.")
        return None

    def _run_address(self, role: str) -> RunAddress | None:
        if not (uri := self.settings.mlflow_uri):
            return None
        address = RunAddress(uri, experiment_name(self.record.config, uri), self.record.tracking_id, role)
        # MLflow hears of a trial only once the bucket has, which may be behind by a large upload.
        is_in_bucket = uri_of(self.record.folder.path)
        return replace(address, patience=_SECONDS_FOR_A_BUCKET) if is_in_bucket else address
