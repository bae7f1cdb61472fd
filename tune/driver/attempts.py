"""What the controller asks of each kind of attempt, and of the sources that start them.

| Kind                         | Class                          | Source        |
|------------------------------|--------------------------------|---------------|
| repair                       | `repair.Repair`                | `Repairs`     |
| resume check                 | `resume_check.CheckAttempt`    | `ResumeCheck` |
| trial                        | `trials.TrialAttempt`          | `Search`      |
| confirmation, audit and test | the classes in `reruns`        | `RerunTrials` |
"""

from collections.abc import Collection, Sequence
from typing import ClassVar, Protocol

from tune.driver.exits import Outcome, Standing
from tune.protocol.job import Job
from tune.protocol.messages import CONTINUE, Decision, Exited, Progress


class Attempt:
    """One job in a slot, as the driver follows it. A subclass says what its messages and its end mean."""

    kind: ClassVar[str]
    # It trains to its end even when the sweep's budget is spent.
    outlasts_budget: ClassVar[bool] = False

    def __init__(self, job: Job) -> None:
        self.job = job
        # Its worker waits for `decide`.
        self.is_waiting = False
        # It has recorded a new epoch, so the deaths of its earlier processes no longer count.
        self.has_advanced = False

    @property
    def is_to_stop(self) -> bool:
        """Whether `tune.steer` has asked for its end."""
        return False

    def on_message(self, message: Progress) -> None:
        raise NotImplementedError

    def decide(self) -> Decision:
        """The answer for its worker, if that waits."""
        self.is_waiting = False
        return CONTINUE

    def leave(self, exits: Sequence[Exited]) -> Standing:
        """Records what is still open once its ranks are gone, before their exits are judged."""
        return Standing()

    def on_outcome(self, outcome: Outcome, exits: Sequence[Exited]) -> None:
        raise NotImplementedError

    def abandon(self) -> None:
        """The launch ends while it runs, or on a full disk."""


class Source(Protocol):
    """Starts attempts. Both methods are shown those that are running."""

    def num_ready(self, running: Collection[Attempt]) -> int:
        """How many slots it could use."""

    def start(self, slot: int, running: Collection[Attempt]) -> Attempt | None: ...
