"""The median stopping rule: a trial stops when its score so far is worse than most others' at that epoch."""

from tune.config.settings import BuiltInScheduler
from tune.protocol.messages import CONTINUE, Decision
from tune.scoring.objective import mean_point
from tune.search.outcome import behind_on_constraints
from tune.search.schedulers.base import Scheduler
from tune.search.sweep_view import SweepView
from tune.storage.explanations import told_apart
from tune.storage.trials import TrialState


class MedianScheduler(Scheduler):
    """Stops trials by the median rule. It keeps no state."""

    def __init__(self, settings: BuiltInScheduler) -> None:
        self._settings = settings

    def on_epoch(self, trial: TrialState, sweep: SweepView) -> Decision:
        rung, point = trial.at_rung
        others = [other for other, number in sweep.state.rivals(trial, rung) if number != trial.number]
        if len(others) < self._settings.min_trials:
            return CONTINUE
        lower, upper = others[(len(others) - 1) // 2], others[len(others) // 2]
        # Between a result that meets the constraints and one that does not, no score lies.
        middle = mean_point([lower, upper]) if lower.violation == upper.violation else upper
        if point <= middle:
            return CONTINUE
        if point.violation > middle.violation:
            return Decision("stop", behind_on_constraints(trial))
        median, score = sweep.cost(middle.costs[0]), sweep.cost(point.costs[0])
        return Decision("stop", f"the other trials' median was {told_apart(median, score)}", median)
