"""The typed messages between the driver and the workers. Plain data, with no torch and no Ray."""

import socket
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from tune.scoring import RunningScore


def threads_for(cpus: float) -> int:
    return max(1, int(cpus))


def fixed_seed_warning(lines: Sequence[str], key: str = "confirm") -> str:
    return f"A seed is set by {' and '.join(lines)}, and {key} cannot vary it. Use trial.seed there."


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


@dataclass(frozen=True)
class Job:
    """One attempt at a trial: from its start, or from a checkpoint."""

    trainable: str
    params: dict[str, Any]
    running_score: RunningScore
    folder: Path
    workdir: Path
    number: int = 0
    repeat: int = 0
    seed: int = 0
    hash_seed: int = 0
    threads: int = 1
    # False leaves RANK and torchrun's other variables unset on one worker.
    torchrun: bool = True
    checkpoint_every: int = 1
    checkpoint: Path | None = None
    frozen: FrozenStore | None = None
    # Each checkpoint holds the frozen weights itself, as it does with no store.
    whole_checkpoints: bool = False
    # Epochs between the checkpoint and this one are trained again, but not recorded again.
    recorded_epochs: int = 0
    # The job trains from the start, and reports those epochs too. They will replace the recorded ones.
    replaces: bool = False
    # Tells this training's checkpoints from those of the one that it replaces.
    version: int = 0
    # The worker waits for the scheduler's decision at each rung.
    judged: bool = False
    # The scheduler is likely to pause the trial at a rung, so each rung needs a checkpoint.
    can_pause: bool = False
    evaluating: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    seconds_left: float | None = None
    # For a rerun, the number of the trial that it runs again.
    rerun_of: int | None = None
    mlflow: RunAddress | None = None
    # The loop ends after this epoch, for a trial that is trained again only for the code after its loop.
    last_epoch: int | None = None
    # For the resume check. A job from the start saves a reference checkpoint at this epoch or the first
    # one after it that suits, and describes the next epoch. A resumed job describes its first epoch.
    observe_from: int | None = None
    # The job is there only to be observed. It records nothing, and is halted afterwards.
    scratch: bool = False
    # Checkpoints hold the digests of the loop's variables, and a resume that has lost one is given up.
    compares_variables: bool = False
    # False once the kept weights have proved to say nothing about whether an epoch has trained.
    watch_weights: bool = True
    # The sweep will vary the seed, so a trainable that sets its own is warned.
    varies_seed: bool = False
    command: Command | None = None


@dataclass(frozen=True)
class EpochDone:
    """Sent once the epoch's checkpoint, if it has one, is safe on disk."""

    epoch: int
    values: dict[str, float]
    seconds: float
    checkpoint: bool = False
    saved: tuple[str, ...] = ()
    # The function has returned, so no epoch can follow.
    last: bool = False
    # The loop can go on from this checkpoint, so the trial can be paused here.
    resumable: bool = False
    trained: bool = True
    # Looked at only when a loss is not finite.
    weights_finite: bool = False
    # How long training waited for the checkpoint. It is not recorded.
    checkpoint_seconds: float = 0.0


@dataclass(frozen=True)
class ReferenceSaved:
    """The reference checkpoint is on disk. The worker waits until the trial's files have been copied too."""

    epoch: int
    # The paths of the loop's variables that training had changed by then.
    changed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Observed:
    """One epoch, as the resume check compares it."""

    epoch: int
    values: dict[str, float]
    # A sample of the weights after it, and how far they are from those before it.
    weights: list[float]
    update: float
    # Each process has timed kernels and picked its own, so two may agree exactly and a third not.
    autotuned: bool = False


@dataclass(frozen=True)
class StepsLogged:
    """Step metrics from `trial.log`."""

    points: list[tuple[str, int, float]]  # name, step, value


@dataclass(frozen=True)
class Warned:
    """A warning for the user. Of those with one topic, or else with one text, only the first is shown."""

    text: str
    topic: str | None = None


@dataclass(frozen=True)
class GpuUse:
    """How much of its GPU a job took, and what else limits the trials that could share it."""

    # The most bytes that torch had reserved, and the GPU's size.
    peak: int
    total: int
    # On the worker's node.
    cpus_per_gpu: float = 1.0
    cluster_gpus: float = 1.0


@dataclass(frozen=True)
class Waiting:
    """A worker begins to wait for something that is not its trial's work, such as a decision or files."""


@dataclass(frozen=True)
class Waited:
    """That wait is over. Its length is added to the trial's time limit."""

    seconds: float


@dataclass(frozen=True)
class Exited:
    """One rank has left the trainable. Its process has "died" by itself, or was "killed" by the driver."""

    how: Literal["returned", "halted", "raised", "rejected", "disk full", "not kept", "died", "killed"]
    rank: int = 0
    # Or why it rejected its configuration.
    error: str | None = None
    traceback: str | None = None
    # It raised before it came to its loop.
    in_setup: bool = False
    unread: tuple[str, ...] = ()
    # What an evaluation reported.
    values: dict[str, float] = field(default_factory=dict)
    # With "not kept": the variables for whose lack the resume was given up.
    lost: tuple[str, ...] = ()
    # The files outside its own folder that it gave to `torch.save`.
    saved_to: tuple[str, ...] = ()
    # The seeds that the trainable set itself, by file and line.
    seeds: dict[str, int] = field(default_factory=dict)
    gpu: GpuUse | None = None
    # A command ran to its end, and never printed the metric.
    no_metric: bool = False
    # The names that it printed values for instead.
    printed: tuple[str, ...] = ()
    # It returned None before any loop, report or optimizer step. In a sweep, that is a rejection.
    did_nothing: bool = False
    # Of several ranks' errors, the first is the cause of the others.
    time: float = field(default_factory=time.time, compare=False)


Progress = EpochDone | StepsLogged | Warned | ReferenceSaved | Observed | Waiting | Waited
Message = Progress | Exited


@dataclass(frozen=True)
class Decision:
    """A scheduler's answer for one trial.

    Args:
        action: "continue", "pause" or "stop". A paused trial gives up its slot, and may continue later.
        reason: Why. It ends the sentence on a stop, as in "Stopped after epoch 3, with acc 0.9: REASON."
        cutoff: The score that the trial had to reach, if there is one. It stands in for a reason.
    """

    action: Literal["continue", "pause", "stop"]
    reason: str | None = None
    cutoff: float | None = None

    def __post_init__(self) -> None:
        if self.action not in ("continue", "pause", "stop"):
            raise ValueError(f'the action {self.action!r} is none of "continue", "pause" and "stop"')


CONTINUE, STOP = Decision("continue"), Decision("stop")


class Channel(Protocol):
    """A running trial's connection to its executor."""

    def send(self, message: Message) -> None: ...

    def decision(self) -> Decision:
        """Waits for the answer to the message just sent."""

    def halted(self) -> bool:
        """Whether the job is to end after this epoch. Never waits."""


@dataclass(frozen=True)
class Reply:
    """To the waiting workers of job `number`."""

    number: int
    decision: Decision


@dataclass(frozen=True)
class Halt:
    """Job `number` is to end after its present epoch, since it or the sweep is being stopped."""

    number: int


@dataclass(frozen=True)
class Kill:
    """Job `number` is to end at once. That costs its process, and not the worker."""

    number: int


@dataclass(frozen=True)
class Quit:
    """The worker is to leave its loop, so that its TorchTrainer ends."""


ToWorker = Job | Reply | Halt | Kill | Quit


@dataclass(frozen=True)
class WorkerReady:
    """A new worker can take jobs, unless it names the `trouble` that keeps it from training."""

    slot: int
    rank: int
    # Its Ray actor, by which a hung worker is killed.
    actor: Any
    node: str
    trouble: str | None = None


@dataclass(frozen=True)
class WorkerDone:
    """A worker has left its job."""

    exited: Exited


@dataclass(frozen=True)
class WorkerLost:
    """A slot has died or must be killed. With `retry`, its job may go on in another."""

    cause: str
    retry: bool


@dataclass(frozen=True)
class Overdue:
    """The driver to itself, so that it first hears what the job's workers have sent by then."""

    # By the dispatcher's clock, when the job seemed to be past its time limit.
    time: float


@dataclass(frozen=True)
class FromSlot:
    """A message about job `number` in a slot. With None, it is about whichever job the slot has."""

    slot: int
    number: int | None
    content: Progress | WorkerDone | WorkerLost | Overdue
