"""The facts that a sweep's journal holds. `STORED` has the names under which they are stored."""

import time
from dataclasses import dataclass, field
from typing import Any, Literal

from tune.system.redaction import redact

# No event says infeasible: that follows from a trial's epochs.
_Failure = Literal["infeasible", "rejected", "diverged", "failed"]
Status = Literal["running", "waiting", "completed", "stopped", _Failure, "interrupted"]
SweepStatus = Literal["running", "completed", "failed", "interrupted"]
Origin = Literal[
    "defaults", "listed", "learnt", "paired", "added", "sampled", "probe", "retry", "confirm", "audit", "test"
]


@dataclass(frozen=True, kw_only=True)
class Event:
    """One line of the journal."""

    time: float = field(default_factory=lambda: round(time.time(), 3))

    def __post_init__(self) -> None:
        # Every file and display follows from events, so this keeps credentials out of all of them.
        for name in ("error", "traceback", "reason"):
            if text := getattr(self, name, None):
                object.__setattr__(self, name, redact(text))


@dataclass(frozen=True)
class Launched(Event):
    """A driver took over the sweep, so whatever was running under the one before is not."""


@dataclass(frozen=True)
class Proposed(Event):
    """A new trial and its parameters."""

    number: int
    params: dict[str, Any]
    origin: Origin
    retry_of: int | None = None
    # Only reruns have a seed of their own.
    seed: int | None = None


@dataclass(frozen=True)
class Started(Event):
    """An attempt at a trial began in a slot."""

    number: int
    slot: int
    # It has had an attempt before, and does not go on from a checkpoint.
    from_start: bool = False
    repeat: int = 0


@dataclass(frozen=True)
class Trained(Event):
    """A trial finished an epoch, and its checkpoint is on disk."""

    number: int
    epoch: int
    values: dict[str, float]
    seconds: float
    checkpoint: bool = False
    saved: tuple[str, ...] = ()
    last: bool = False
    # The loop can go on from this checkpoint, so the trial can wait here for a promotion.
    resumable: bool = False
    # False if the weights did not change in it. No rung is judged then.
    trained: bool = True
    # A loss was not finite, but the weights were.
    weights_finite: bool = False
    repeat: int = 0


@dataclass(frozen=True)
class Saved(Event):
    """A command's files are on disk, in a state that it can go on from."""

    number: int
    is_progress: bool = False


@dataclass(frozen=True)
class Restarted(Event):
    """A trial began to train its recorded epochs again, from the start. They stand until `Replaced`."""

    number: int
    repeat: int = 0


@dataclass(frozen=True)
class Replaced(Event):
    """That training has come as far as the recorded one, or has ended, and takes its place.

    With no `Restarted` before it, a command went on from its own checkpoint, and some epochs changed.
    """

    number: int
    repeat: int
    epochs: tuple[Trained, ...]


@dataclass(frozen=True)
class Retrained(Event):
    """Only format 3 has it: a lost checkpoint was written anew, and what was recorded of its epoch stayed."""

    number: int
    epoch: int
    # The metric this time, if the epoch reports it.
    value: float | None
    repeat: int = 0


@dataclass(frozen=True)
class Decided(Event):
    """The scheduler continued or stopped a trial at a rung."""

    number: int
    rung: int
    continues: bool
    score: float
    cutoff: float | None = None
    reason: str | None = None
    # It goes on although it is behind, to test whether early results mislead.
    is_check: bool = False


@dataclass(frozen=True)
class Ended(Event):
    """A trial left its slot, or was stopped while paused. Under `repeats`, each repeat is `completed`."""

    number: int
    status: Status
    error: str | None = None
    traceback: str | None = None
    # The seeds that the trainable set itself, by file and line. Only looked for where seeds vary.
    seeds: dict[str, int] = field(default_factory=dict)
    # The epochs that a command had trained beyond its last recorded one.
    unscored: int = 0
    # The searched parameters that this attempt did not read. None if that is not known.
    unread: list[str] | None = None


@dataclass(frozen=True)
class Checked(Event):
    """Whether a resume gives the results that a trial has alone. It holds until the code changes."""

    # Formats 2 and 3 also have findings on "warm", the reuse of processes.
    subject: str
    passed: bool
    # An index into the header's launches.
    launch: int
    reason: str | None = None
    # For a finding on one trial: its number, and the names of the variables that a resume loses.
    number: int | None = None
    lost: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Steered(Event):
    """A request of `tune.steer`: to `stop`, `add` or `finish`, or a key of the budget and its new value."""

    # Unique, so that a request which is delivered twice counts once.
    request: str
    key: str
    value: Any


@dataclass(frozen=True)
class Closed(Event):
    """The driver left cleanly."""

    status: SweepStatus
    reason: str | None = None


# The stored format. For each event's stored name: its class, and its stored fields besides `time`.
# A field that an older format lacks takes its default.
STORED: dict[str, tuple[type[Event], tuple[str, ...]]] = {
    "launched": (Launched, ()),
    "proposed": (Proposed, ("number", "params", "origin", "retry_of", "seed")),
    "started": (Started, ("number", "slot", "from_start", "repeat")),
    "trained": (
        Trained,
        (
            *("number", "epoch", "values", "seconds", "checkpoint", "saved", "last"),
            *("whole", "did_train", "weights_finite", "repeat"),
        ),
    ),
    "saved": (Saved, ("number", "is_progress")),
    "restarted": (Restarted, ("number", "repeat")),
    "replaced": (Replaced, ("number", "repeat", "epochs")),
    "retrained": (Retrained, ("number", "epoch", "value", "repeat")),
    "judged": (Decided, ("number", "rung", "go_on", "score", "cutoff", "reason", "is_check")),
    "ended": (Ended, ("number", "status", "error", "traceback", "seeds", "unscored", "unread")),
    "checked": (Checked, ("shortcut", "passed", "launch", "reason", "number", "lost")),
    "steered": (Steered, ("request", "key", "value")),
    "closed": (Closed, ("status", "reason")),
}
# The stored fields whose attribute has another name.
ATTRIBUTES = {"shortcut": "subject", "go_on": "continues", "whole": "resumable", "did_train": "trained"}
# The stored fields that nothing reads any more.
RETIRED = {"harmless"}
