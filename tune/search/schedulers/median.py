"""The median stopping rule: a trial stops when its score so far is worse than most others' at that epoch."""

from statistics import median

from tune.config.settings import Median
from tune.protocol import CONTINUE, Decision
from tune.search.schedulers.base import Scheduler
from tune.search.sweep_view import SweepView
from tune.storage.state import TrialState


class MedianScheduler(Scheduler):
    """Stops trials by the median rule. It keeps no state."""

    def __init__(self, settings: Median) -> None:
        self._settings = settings

    def on_epoch(self, trial: TrialState, sweep: SweepView) -> Decision:
        epoch, score = trial.at_rung
        others = [*sweep.state.rung_costs[epoch]]
        others.remove(sweep.cost(score))
        if len(others) < self._settings.min_trials or sweep.cost(score) <= median(others):
            return CONTINUE
        cutoff = sweep.cost(median(others))
        return Decision("stop", f"{score:.4g} at epoch {epoch}, median {cutoff:.4g}", cutoff)
