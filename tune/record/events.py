"""The facts that a sweep's journal holds. Their names and fields are the stored format."""

import time
from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal["running", "waiting", "completed", "stopped", "diverged", "failed", "interrupted"]
SweepStatus = Literal["running", "completed", "failed", "interrupted"]
Origin = Literal["defaults", "listed", "sampled", "retry", "confirm", "audit", "test"]


@dataclass(frozen=True, kw_only=True)
class Event:
    time: float = field(default_factory=lambda: round(time.time(), 3))


@dataclass(frozen=True)
class Launched(Event):
    """A driver took over the sweep, so whatever was running under the one before is not."""


@dataclass(frozen=True)
class Proposed(Event):
    number: int
    params: dict[str, Any]
    origin: Origin
    retry_of: int | None = None
    # Only reruns have a seed of their own.
    seed: int | None = None


@dataclass(frozen=True)
class Started(Event):
    number: int
    slot: int


@dataclass(frozen=True)
class Trained(Event):
    number: int
    epoch: int
    values: dict[str, float]
    seconds: float
    checkpoint: bool = False
    saved: tuple[str, ...] = ()
    last: bool = False
    # The checkpoint holds the whole training state, so the trial can wait here for a promotion.
    whole: bool = False


@dataclass(frozen=True)
class Judged(Event):
    number: int
    rung: int
    go_on: bool
    score: float
    cutoff: float


@dataclass(frozen=True)
class Ended(Event):
    number: int
    status: Status
    error: str | None = None
    traceback: str | None = None


@dataclass(frozen=True)
class Closed(Event):
    status: SweepStatus
    reason: str | None = None


KINDS: dict[str, type[Event]] = {
    kind.__name__.lower(): kind for kind in (Launched, Proposed, Started, Trained, Judged, Ended, Closed)
}
