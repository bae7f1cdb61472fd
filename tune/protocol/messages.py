"""What an attempt tells the driver, and what the driver answers."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal


def fixed_seed_warning(lines: Sequence[str], key: str = "confirm") -> str:
    return f"A seed is set by {' and '.join(lines)}, and {key} cannot vary it. Use trial.seed there."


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
class FilesSaved:
    """A command's files are whole, and their index is written."""

    # It has saved a new checkpoint, and not only what it writes at each start.
    is_progress: bool = False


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
    """One rank has left the trainable. It has "died" by itself, or was "killed" and must not run again."""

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
    # Other trials of the command would meet the same error, or their results could not be trusted.
    ends_sweep: bool = False
    # The epochs that a command had trained beyond the one that it was stopped at.
    unscored: int = 0
    # The large files that a command wrote before it trained: their path, size and checksum.
    downloads: tuple[tuple[str, int, int], ...] = ()
    # It returned None before any loop, report or optimizer step. In a sweep, that is a rejection.
    did_nothing: bool = False
    # Of several ranks' errors, the first is the cause of the others.
    time: float = field(default_factory=time.time, compare=False)


Progress = EpochDone | StepsLogged | FilesSaved | Warned | ReferenceSaved | Observed | Waiting | Waited
Message = Progress | Exited


@dataclass(frozen=True)
class Decision:
    """A scheduler's answer for one trial.

    Args:
        action: "continue", "pause" or "stop". A paused trial gives up its slot, and may continue later.
        reason: Why. It ends the sentence on a stop, as in "Stopped after epoch 3, with acc 0.9: REASON."
        cutoff: The score that the trial had to reach, if there is one. It stands in for a reason.
        is_check: For the built-in ASHA: the trial continues although it is behind.

    Example:
        return tune.Decision("stop", f"no better for {stale} epochs")
    """

    action: Literal["continue", "pause", "stop"]
    reason: str | None = None
    cutoff: float | None = None
    is_check: bool = False

    def __post_init__(self) -> None:
        if self.action not in ("continue", "pause", "stop"):
            raise ValueError(f'the action {self.action!r} is none of "continue", "pause" and "stop"')


CONTINUE, STOP = Decision("continue"), Decision("stop")


class Channel:
    """A running attempt's connection to its backend. This base class hears nothing, and lets it train on."""

    def send(self, message: Message) -> None:
        """Passes a message on."""

    def decision(self) -> Decision:
        """Waits for the answer to the message just sent."""
        return CONTINUE

    def halted(self) -> bool:
        """Whether the job is to end after this epoch. Never waits."""
        return False
