"""Errors that are shown as a message, with no traceback."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from difflib import get_close_matches


class InputError(ValueError):
    """Something that the user wrote is wrong. The message says what, and what to write. Exit code 2."""


class SweepError(RuntimeError):
    """The sweep cannot go on, for a reason outside the user's input. Exit code 1."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, with a leading space, or nothing."""
    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


class PortingError(RuntimeError):
    """A script's habit that cannot work in a trial. The message says what to write."""


@dataclass(eq=False)
class CommandError(RuntimeError):
    """A command has failed. Its output takes the place of a traceback."""

    what: str
    output: str = ""
    # It ran to its end without the metric, and gave values for these names instead.
    no_metric: bool = False
    printed: Sequence[str] = ()
    # Other trials would meet the same, or their results could not be trusted.
    ends_sweep: bool = False
    # It failed before it had trained for long.
    in_setup: bool = False

    def __str__(self) -> str:
        return self.what

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), astuple(self)
