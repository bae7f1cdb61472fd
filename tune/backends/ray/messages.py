"""What the driver and the workers of a slot say to each other, besides an attempt's own messages."""

from dataclasses import dataclass
from typing import Any

from tune.protocol.job import Job
from tune.protocol.messages import Decision, Exited, Progress


@dataclass(frozen=True)
class Reply:
    """To the waiting workers of the job with this id."""

    job: int
    decision: Decision


@dataclass(frozen=True)
class Halt:
    """The job with this id is to end after its present epoch, since it or the sweep is being stopped."""

    job: int


@dataclass(frozen=True)
class Kill:
    """The job with this id is to end at once. That costs its process, and not the worker."""

    job: int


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
    """A message about the job with this id in a slot. With None, it is about whichever job the slot has."""

    slot: int
    job: int | None
    content: Progress | Exited | WorkerLost | Overdue
