"""Why a sweep ends before its trials run out."""

from collections.abc import Sequence
from dataclasses import dataclass

from tune.config import SweepConfig
from tune.storage.events import SweepStatus
from tune.storage.explanations import why_infeasible
from tune.storage.state import SweepState
from tune.storage.trials import TrialState


@dataclass(frozen=True)
class StopReason:
    """The status that a sweep ends with, and why."""

    status: SweepStatus
    reason: str | None = None

    @property
    def immediate(self) -> bool:
        """Whether epochs in progress are given up. A budget waits for them."""
        return self.status != "completed"


DISK_FULL = StopReason(
    "failed", "The disk is full. Make room, then resume: nothing that was recorded is lost."
)


def out_of_time(config: SweepConfig, seconds: float) -> bool:
    return config.limits.time is not None and seconds >= config.limits.time


def budget_spent(config: SweepConfig, state: SweepState, seconds: float) -> StopReason | None:
    """A budget ends a sweep only once it has a winner to show."""
    best, target, cost = state.best, config.limits.target, state.objective.cost
    if best is None or best.score is None:
        return None
    if target is not None and cost(best.score) <= cost(target):
        return StopReason("completed", f"Trial {best.number} reached limits.target ({target:g}).")
    if state.steering.finishing:
        return StopReason("completed", "The sweep was finished by tune.steer, with the best so far.")
    if out_of_time(config, seconds):
        reason = f"The sweep used up limits.time ({config.limits.time:g}s), over all launches."
        return StopReason("completed", reason)
    return None


def no_winner(state: SweepState) -> StopReason:
    if (nearest := state.nearest) is None:
        return StopReason("failed")
    near = f"Trial {nearest.number} came nearest, with {why_infeasible(nearest)}."
    if stopped := sum(trial.feasible for trial in state.trials):
        others = f"{stopped} met them when they were stopped early: asha=false trains all to the end."
        return StopReason("failed", f"No trial met the constraints to its end. {near} {others}")
    return StopReason("failed", f"No trial met the constraints. {near}")


def unresumable(trials: Sequence[TrialState]) -> StopReason:
    reason = "Some trials could not be resumed. Fix the error, then resume again."
    if any(trial.paused_at for trial in trials):
        reason += (
            " A promotion runs a trial's set-up again. If yours cannot do that, write asha.promote=false."
        )
    return StopReason("failed", reason)
