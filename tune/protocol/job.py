"""What the driver gives a worker for one attempt. Each part of a `Job` has readers of its own."""

import math
import os
import socket
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

from tune.scoring.objective import Objective, RunningScore
from tune.storage.layout import TrialFolder

if TYPE_CHECKING:  # a worker needs no pydantic
    from tune.config import SweepConfig
    from tune.packaging.project import Project


def threads_for(cpus: float) -> int:
    return max(1, int(cpus))


@dataclass(frozen=True)
class RunAddress:
    """How a worker finds its trial's MLflow run."""

    # It may hold a password.
    uri: str = field(repr=False)
    experiment: str
    sweep: str
    role: str
    # How long the run may take to appear.
    patience: float = 15
    # The driver's, which alone may open an SQLite store.
    host: str = field(default_factory=socket.gethostname)


def run_role(trial: int, version: int) -> str:
    """The tag `tune.run` of a trial's MLflow run. MLflow cannot delete a curve, so each version has a run."""
    return f"{trial}.{version}" if version else str(trial)


class FrozenStore(Protocol):
    """Where a worker keeps the frozen weights of a sweep: a file for each tensor, named by its digest."""

    def missing(self, digests: Iterable[str]) -> set[str]:
        """Those that the sweep has not stored yet."""

    def file(self, digest: str) -> Path:
        """Where to write one."""

    def fetch(self, digest: str) -> Path:
        """Where to read one. There is no file if the sweep does not have it."""


class StepPlan(NamedTuple):
    """The space's `step`."""

    name: str
    total: float
    mean: bool = False


@dataclass(frozen=True)
class Command:
    """A script that runs in place of a trainable, and how its output is read."""

    words: Sequence[str]
    read: Mapping[str, str] = field(default_factory=dict)
    # How many evaluations come before any training.
    skip: int = 0
    # How many GPUs a lone worker shows it.
    gpus: int = 1
    # Whether wandb.config gets the parameters too.
    wandb_config: bool = False
    config_file: str | None = None
    read_from: str = "output"
    step: StepPlan | None = None
    # None if it cannot go on from its own files.
    resume_args: Sequence[str] | None = None
    # Whether the sweep is in MLflow, so that the command's own calls belong in its trial's run.
    is_tracked: bool = False

    @classmethod
    def of(cls, config: "SweepConfig") -> Self:
        return cls(
            config.command or (),
            config.read or {},
            skip=config.skip_evaluations or 0,
            gpus=1 if config.resources.gpus == "auto" else max(1, math.ceil(config.resources.gpus)),
            wandb_config=bool(config.wandb_config),
            config_file=config.config_file,
            read_from=config.read_from or "output",
            step=StepPlan(**config.step.model_dump()) if config.step else None,
            resume_args=config.resume_args,
            is_tracked=config.mlflow is not None,
        )


@dataclass(frozen=True)
class Program:
    """What runs, and under which conditions. `worker/` sets a process up by it, and `script/` a command."""

    trainable: str
    workdir: Path
    hash_seed: int = 0
    threads: int = 1
    # False leaves RANK and torchrun's other variables unset on one worker.
    torchrun: bool = True
    command: Command | None = None
    # The credentials that are written into the space, and the driver's values of those that it names.
    hidden: Sequence[str] = field(default=(), repr=False)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, config: "SweepConfig", workdir: Path, hash_seed: int) -> Self:
        command = Command.of(config) if config.command else None
        threads = threads_for(config.resources.cpus)
        secrets = {name: os.environ[name] for name in config.secret_names if name in os.environ}
        return cls(
            config.trainable,
            workdir,
            hash_seed,
            threads,
            config.torchrun,
            command,
            config.credentials,
            secrets,
        )


@dataclass(frozen=True)
class TrialSpec:
    """What the trainable is told, through its `params` and its `Trial`."""

    params: dict[str, Any]
    # Of the sweep's trial, also in an attempt that only checks or confirms it.
    number: int = 0
    repeat: int = 0
    seed: int = 0
    evaluating: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    # The sweep will vary the seed, so a trainable that sets its own is warned.
    varies_seed: bool = False
    mlflow: RunAddress | None = None

    @property
    def identity(self) -> str:
        """The same in all attempts at one training, on any node, and in no other."""
        return f"{self.number} {self.repeat} {self.seed}"


@dataclass(frozen=True)
class EpochPlan:
    """Which epochs to train and to report, and where to wait. `trial/epochs.py` follows it."""

    running_score: RunningScore
    # Epochs between the checkpoint and this one are trained again, but not recorded again.
    recorded_epochs: int = 0
    # The job trains from the start, and reports those epochs too. They will replace the recorded ones.
    replaces: bool = False
    # The loop ends after this epoch, for a trial that is trained again only for the code after its loop.
    last_epoch: int | None = None
    # The worker waits for the scheduler's decision at each rung.
    judged: bool = False
    # The scheduler is likely to pause the trial at a rung, so each rung needs a checkpoint.
    can_pause: bool = False
    # False once the kept weights have proved to say nothing about whether an epoch has trained.
    watch_weights: bool = True
    seconds_left: float | None = None

    @property
    def objective(self) -> Objective:
        return self.running_score.objective


@dataclass(frozen=True)
class Files:
    """Where the attempt reads and writes. `checkpoint/` uses it, and a backend that copies files."""

    folder: TrialFolder
    # The one to go on from.
    checkpoint: Path | None = None
    checkpoint_every: int = 1
    frozen: FrozenStore | None = None
    # Each checkpoint holds the frozen weights itself, as it does with no store.
    whole_checkpoints: bool = False
    # For a command: what its folder is a copy of, and whether it goes on from the files that it has saved.
    project: "Project | None" = None
    goes_on: bool = False


@dataclass(frozen=True)
class CheckPlan:
    """The attempt's part in making sure that a resume is exact."""

    # Checkpoints hold the digests of the loop's variables, and a resume that has lost one is given up.
    compares_variables: bool = False
    # A job from the start saves a reference checkpoint at this epoch or the first one after it that suits,
    # and describes the next epoch. A resumed job describes its first epoch.
    observe_from: int | None = None
    # The job is there only to be observed. It records nothing, and is halted afterwards.
    scratch: bool = False


@dataclass(frozen=True)
class Job:
    """All that a worker needs for one attempt. The controller sets `id`, and the attempt's `kind`."""

    program: Program
    trial: TrialSpec
    epochs: EpochPlan
    files: Files
    check: CheckPlan = CheckPlan()
    id: int = 0
    kind: str = "trial"
