"""What the MLflow writer tells the driver."""

from typing import Literal, NamedTuple


class Progress(NamedTuple):
    """How much of what MLflow lacked has been sent."""

    unit: Literal["points", "files"]
    done: int
    total: int


class Problem(NamedTuple):
    """One thing that could not be brought up to date, while the rest was."""

    # Refused and delayed things are missing in MLflow. An undeleted one is there, and outdated.
    kind: Literal["refused", "delayed", "undeleted"]
    what: str
    cause: str
