"""ASHA for several objectives: trials are promoted by their rank on the front at their rung."""

from functools import cached_property

from tune.config.settings import Asha
from tune.protocol.messages import CONTINUE, Decision
from tune.scoring.objective import Point
from tune.scoring.pareto import beats, front_of, layers, spread
from tune.search.outcome import behind_on_constraints
from tune.search.schedulers.asha import TOO_FEW, AshaScheduler
from tune.search.sweep_view import SweepView
from tune.storage.state import SweepState, points_of
from tune.storage.trials import TrialState


class _Ranking:
    """Some trials, by how many fronts lie ahead of each."""

    def __init__(self, points: dict[int, Point], front_size: int) -> None:
        self.points, self._front_size = points, front_size
        self._layers = layers(points)
        self.depths = {number: depth for depth, layer in enumerate(self._layers) for number in layer}
        self._best: dict[int, set[int]] = {}

    def best(self, count: int) -> set[int]:
        """Whole layers, and of the last one those that spread it best."""
        if count not in self._best:
            taken = self._best[count] = set()
            for layer in self._layers:
                taken.update(spread(layer, self.points, count - len(taken)))
                if len(taken) == count:
                    break
        return self._best[count]

    def beaten_by(self, number: int) -> int | None:
        """A trial on the front that beats this one."""
        return next((n for n in self._layers[0] if beats(self.points[n], self.points[number])), None)

    @cached_property
    def front(self) -> set[int]:
        return self.best(min(self._front_size, len(self._layers[0]))) if self._layers else set()

    @property
    def leader(self) -> Point:
        return self.points[self._layers[0][0]]


class FrontScheduler(AshaScheduler):
    """A trial on the front, of its rung or of the sweep, waits outside the pool, and goes on in the end."""

    def __init__(self, settings: Asha) -> None:
        super().__init__(settings)
        # Both are worked out from the record, which is asked about far more often than it changes.
        self._rungs: dict[int, tuple[list[tuple[Point, int]], _Ranking]] = {}
        self._overall: tuple[SweepState | None, int, set[int]] = None, 0, set()

    def on_epoch(self, trial: TrialState, sweep: SweepView) -> Decision:
        ranking, places = self._ranking(trial, sweep), self._places(trial, sweep)
        if trial.number in ranking.best(places):
            return CONTINUE
        if (sweep.no_more_trials or not self._can_pause(trial)) and self._may_always_wait(trial, sweep):
            return CONTINUE
        if trial.at_rung[1].violation > ranking.leader.violation:
            return self._hold_back(trial, behind_on_constraints(trial))
        if (rival := ranking.beaten_by(trial.number)) is not None:
            reason = f"at that point, trial {rival} was as good or better on every objective"
            return self._hold_back(trial, reason)
        return self._hold_back(trial, "it was on the front, but near others on it" if places else TOO_FEW)

    def _rank(self, trial: TrialState, sweep: SweepView) -> tuple[object, ...]:
        return self._ranking(trial, sweep).depths[trial.number], trial.at_rung[1]

    def _may_always_wait(self, trial: TrialState, sweep: SweepView) -> bool:
        return trial.number in self._ranking(trial, sweep).front or trial.number in self._front(sweep.state)

    def _ranking(self, trial: TrialState, sweep: SweepView) -> _Ranking:
        rung = trial.at_rung[0]
        rivals = sweep.state.rung_points[rung]
        if rung not in self._rungs or self._rungs[rung][0] != rivals:
            points = {number: point for point, number in rivals}
            self._rungs[rung] = [*rivals], _Ranking(points, sweep.state.objective.front_size)
        return self._rungs[rung][1]

    def _front(self, state: SweepState) -> set[int]:
        """Of the sweep, as far as each trial has come."""
        if self._overall[0] is not state or self._overall[1] != len(state.applied):
            points = state.finished_front | points_of(t for t in state.unfinished.values() if t.feasible)
            front = spread(front_of(points), points, state.objective.front_size)
            self._overall = state, len(state.applied), set(front)
        return self._overall[2]
