"""What the MLflow writer tells the driver."""

from typing import Literal, NamedTuple

_VERBS = {
    "refused": "refused",
    "delayed": "did not take",
    "withheld": "was not given",
    "undeleted": "could not delete the outdated",
}
_MOST_NAMED = 3


class Progress(NamedTuple):
    """How much of what MLflow lacked has been sent."""

    unit: Literal["points", "files"]
    done: int
    total: int


class Problem(NamedTuple):
    """One thing that could not be brought up to date, while the rest was."""

    # An undeleted thing is in MLflow, and outdated. The others are missing there.
    kind: Literal["refused", "delayed", "withheld", "undeleted"]
    what: str
    cause: str


def sentences(problems: list[Problem]) -> dict[tuple[str, str], str]:
    """One for each kind of problem and cause."""
    groups: dict[tuple[str, str], list[str]] = {}
    for problem in problems:
        groups.setdefault((problem.kind, problem.cause), []).append(problem.what)
    return {key: f"MLflow {_VERBS[key[0]]} {_few(runs)}: {key[1]}." for key, runs in groups.items()}


def _few(things: list[str]) -> str:
    more = len(things) - _MOST_NAMED
    return ", ".join(things[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
