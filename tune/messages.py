"""What the driver and a trial's workers say to each other. Plain data, with no torch and no Ray."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from tune.scoring import Standing


def threads_for(cpus: float) -> int:
    return max(1, int(cpus))


@dataclass(frozen=True)
class RunAddress:
    """How a worker finds its trial's MLflow run."""

    # It may hold a password.
    uri: str = field(repr=False)
    experiment: str
    sweep: str
    trial: int


@dataclass(frozen=True)
class Job:
    """One attempt at a trial: from its start, or from a checkpoint."""

    trainable: str
    params: dict[str, Any]
    standing: Standing
    folder: Path
    workdir: Path
    number: int = 0
    seed: int = 0
    threads: int = 1
    checkpoint_every: int = 1
    checkpoint: Path | None = None
    # Epochs between the checkpoint and this one are trained again, but not recorded again.
    recorded_epochs: int = 0
    # False for a trial that ASHA may not stop, which therefore never waits for a verdict.
    judged: bool = False
    # ASHA promotes, so a rung needs a checkpoint.
    may_wait: bool = False
    evaluating: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    seconds_left: float | None = None
    # For a rerun, the number of the trial that it repeats.
    repeats: int | None = None
    mlflow: RunAddress | None = None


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
    # The checkpoint holds the whole training state.
    whole: bool = False


@dataclass(frozen=True)
class StepsLogged:
    points: list[tuple[str, int, float]]  # name, step, value


@dataclass(frozen=True)
class Noticed:
    """A warning for the user."""

    text: str


@dataclass(frozen=True)
class Exited:
    """One rank has left the trainable."""

    how: Literal["returned", "halted", "raised", "disk full"]
    rank: int = 0
    error: str | None = None
    traceback: str | None = None
    # It raised before it came to its loop.
    in_setup: bool = False
    unread: tuple[str, ...] = ()
    # What an evaluation reported.
    values: dict[str, float] = field(default_factory=dict)


Message = EpochDone | StepsLogged | Noticed | Exited


class Link(Protocol):
    """A trial's line to whoever runs it."""

    def send(self, message: Message) -> None: ...

    def verdict(self) -> bool:
        """Waits for the verdict on the rung just reported, and returns whether to go on."""

    def halted(self) -> bool:
        """Whether the sweep is ending. Never waits."""
