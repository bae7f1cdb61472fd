"""What a sampler is told of a trial. One with no usable result is told as worse than any that has one."""

import math
from collections.abc import Iterable

from tune.scoring.objective import UNKNOWN, Objective, Point
from tune.storage.trials import TrialState

_REJECTED = Point(UNKNOWN, (math.inf,))
# In multiples of the scores' size or range, whichever is larger.
_ROOM_FOR_LATER_RESULTS = 10


def result_of(trial: TrialState) -> Point | None:
    return _REJECTED if trial.status == "rejected" else trial.point


def is_usable(point: Point | None) -> bool:
    return point is not None and all(map(math.isfinite, point.costs))


def miss(point: Point | None) -> float:
    """From 0 for a result that is not known to break a constraint, up to 1 for no usable result."""
    if not (point and is_usable(point)):
        return 1.0
    return point.violation / (1 + point.violation) if point.infeasible else 0.0


class Telling:
    """Turns results into one score for each objective, given the results that there are so far.

    Args:
        objective: The sweep's.
        seen: All results, for a sampler that is told everything anew each time. One that hears of a trial
            only once is shown them by `see`, and gets penalties that leave room for later results.
    """

    def __init__(self, objective: Objective, seen: Iterable[Point | None] | None = None) -> None:
        self._objective, self._once = objective, seen is None
        self._best = [math.inf] * len(objective.modes)
        self._worst = [-math.inf] * len(objective.modes)
        # For each objective: the least penalty, and how much is added to it for the greatest.
        self._penalties: list[tuple[float, float]] = []
        for point in seen or ():
            self.see(point)

    def __bool__(self) -> bool:
        """Whether there is a result that others can be worse than."""
        return math.isfinite(self._worst[0])

    def see(self, point: Point | None) -> None:
        if point and is_usable(point):
            self._best = [*map(min, self._best, point.costs)]
            self._worst = [*map(max, self._worst, point.costs)]
            if any(worst >= least for worst, (least, _) in zip(self._worst, self._penalties, strict=False)):
                self._penalties = []

    def scores(self, point: Point | None, further: float = 0.0) -> list[float]:
        """Infeasible results lie below the worst, by how far they miss. Trials with none lie below them.

        `further`, from 0 to 1, puts such a trial lower still.
        """
        ends = [*zip(self._best, self._worst, strict=True)]
        if point is None and not self._objective.constraints:
            point = Point(0.0, tuple(worst + (worst - best) / 10 for best, worst in ends))
        elif point is None or miss(point):
            self._penalties = self._penalties or [self._penalty(*pair) for pair in ends]
            costs = tuple(least + (miss(point) + further) * more for least, more in self._penalties)
            point = Point(0.0, costs)
        return [*self._objective.scores(point).values()]

    def _penalty(self, best: float, worst: float) -> tuple[float, float]:
        if self._once:
            size = max(worst - best, abs(worst)) or 1
            return worst + _ROOM_FOR_LATER_RESULTS * size, size
        return worst + (worst - best or 1) / 10, worst - best or 1
