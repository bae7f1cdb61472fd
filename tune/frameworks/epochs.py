"""Gives a trial's epochs to the one call that trains it."""

from collections.abc import Generator
from typing import Any
from weakref import WeakSet

from tune.trial.trial import Trial

# By trial and not by callback, since a second Trainer may bring a callback of its own.
_taken: WeakSet[Trial] = WeakSet()


def take_epochs(trial: Trial, call: str) -> Generator[int, None, None]:
    """`trial.epochs()`, with errors that name `call`, which is what the user wrote."""
    if trial in _taken:
        raise RuntimeError(
            f"{call} was called a second time with TrialCallback, and a trial can resume only one. Train all "
            "stages in one call, or give the earlier stage a Trainer without TrialCallback"
        )
    _taken.add(trial)
    try:
        epochs: Any = trial.epochs()
    except RuntimeError:
        raise RuntimeError(
            f"{call} with TrialCallback counts the trial's epochs itself. Call it once, and remove your own "
            "trial.epochs() or trial.end_epoch()"
        ) from None
    return epochs
