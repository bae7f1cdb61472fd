"""Why a sweep ends before its trials run out."""

from collections.abc import Sequence
from dataclasses import dataclass

from tune.record.events import SweepStatus
from tune.record.state import SweepState, TrialState
from tune.search.outcome import cause_of
from tune.space import Space

FAILURES_TO_GIVE_UP = 3
# Only the leaders get past the first rung, and they are much alike, so their failures say less.
MOST_FAILURES_WITH_PROMOTION = 10


@dataclass(frozen=True)
class Ending:
    status: SweepStatus
    reason: str | None = None

    @property
    def urgent(self) -> bool:
        """Whether epochs in progress are given up. A budget waits for them."""
        return self.status != "completed"


def out_of_time(space: Space, seconds: float) -> bool:
    return space.limits.time is not None and seconds >= space.limits.time


def budget_spent(space: Space, state: SweepState, seconds: float) -> Ending | None:
    """A budget ends a sweep only once it has a winner to show."""
    best, target, cost = state.best, space.limits.target, state.rules.cost
    if best is None or best.score is None:
        return None
    if target is not None and cost(best.score) <= cost(target):
        return Ending("completed", f"Trial {best.number} reached limits.target ({target:g}).")
    if out_of_time(space, seconds):
        return Ending(
            "completed", f"The sweep used up limits.time ({space.limits.time:g}s), over all launches."
        )
    return None


def hopeless(first_ended: Sequence[TrialState], state: SweepState) -> Ending | None:
    """Given the first trials that ended in this launch, sees whether all broke in the same way."""
    waited = [len(trial.epochs) for trial in state.trials if trial.waited_at]
    enough = MOST_FAILURES_WITH_PROMOTION if waited else FAILURES_TO_GIVE_UP
    if len(first_ended) != enough or any(trial.status == "diverged" for trial in first_ended):
        return None
    causes = {trial.error and cause_of(trial.error) for trial in first_ended}
    if len(causes) > 1 or None in causes or max(waited, default=0) > max(len(t.epochs) for t in first_ended):
        return None
    return Ending(
        "failed", f"The first {enough} trials{' to end' * bool(waited)} all failed in the same way."
    )


def unresumable(trials: Sequence[TrialState]) -> Ending:
    reason = "Some trials could not be resumed. Fix the error, then resume again."
    if any(trial.waited_at for trial in trials):
        reason += (
            " A promotion runs a trial's set-up again. If yours cannot do that, write asha.promote=false."
        )
    return Ending("failed", reason)
