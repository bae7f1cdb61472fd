"""What it means when an attempt's ranks have left their slot. Pure: it changes nothing, and asks nobody."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tune.protocol.messages import Exited
from tune.storage.events import Ended, Status

# How often an attempt's process may die without a new epoch in between.
MOST_LOSSES = 3

Meaning = Literal[
    "returned",
    "halted",
    "failed",
    "rejected",
    "did nothing",
    "disk full",
    "lost",  # its process died, and it goes on in another
    "lost too often",
    "state lost",  # it gave up a resume that would not be exact
    "resume failed",  # it may pass from the start
    "set-up failed",  # but has passed before, so its checkpoint is worth keeping
]


@dataclass(frozen=True)
class Standing:
    """Where an attempt's trial stands as it leaves. The defaults suit an attempt that ends no trial."""

    # The end that its epochs, decisions and steering imply, if any.
    settled: Ended | None = None
    stop_requested: bool = False
    resumed: bool = False
    has_checkpoint: bool = False
    was_paused: bool = False
    # It is a run of `tune.train`.
    is_single: bool = False


class Outcome(NamedTuple):
    """What has happened, and how the record says it."""

    meaning: Meaning
    status: Status
    error: str | None = None
    traceback: str | None = None


def outcome_of(exits: Sequence[Exited], standing: Standing, losses: int, stopping: bool) -> Outcome:
    """Judges an attempt by its ranks' exits.

    Args:
        exits: In the order of their times. A death explains all others, and else the first error does.
        standing: What the record says.
        losses: How often its process had died before, since its last new epoch.
        stopping: Whether the sweep is ending, so that a return may have been asked for.
    """
    cause = min(exits, key=lambda exited: (exited.how != "died", not exited.error))
    settled = standing.settled
    if cause.how == "died" and settled is None:
        if losses + 1 < MOST_LOSSES:
            return Outcome("lost", "interrupted", cause.error)
        return Outcome("lost too often", "failed", f"{cause.error}, {MOST_LOSSES} times in a row")
    if cause.how == "killed":
        return Outcome("failed", "failed", cause.error)
    if cause.how == "disk full":
        return Outcome("disk full", "interrupted", cause.error)
    if cause.how != "died":
        if all(exited.did_nothing for exited in exits) and not standing.is_single:
            return Outcome("did nothing", "rejected", "the trainable returned before its first epoch")
        if rejection := next((exited for exited in exits if exited.how == "rejected"), None):
            return Outcome("rejected", "rejected", rejection.error)
        if cause.how == "not kept" and not standing.stop_requested:
            return Outcome("state lost", "interrupted")
        # Scripts often raise over the NaN with which they have diverged.
        if cause.error and not standing.stop_requested and not (settled and settled.status == "diverged"):
            return _failure(cause, standing)
    meaning: Meaning = "returned" if cause.how == "returned" else "halted"
    if settled:
        return Outcome(meaning, settled.status, settled.error)
    return Outcome(meaning, "completed" if meaning == "returned" and not stopping else "interrupted")


def _failure(cause: Exited, standing: Standing) -> Outcome:
    # A set-up that worked before mostly fails for a cause outside the trial, such as missing data.
    outside = cause.in_setup and standing.has_checkpoint
    if standing.resumed and (standing.was_paused or not outside) and not standing.is_single:
        return Outcome("resume failed", "interrupted", cause.error, cause.traceback)
    if outside:
        return Outcome("set-up failed", "interrupted", cause.error, cause.traceback)
    return Outcome("failed", "failed", cause.error, cause.traceback)
