"""What a sampler is told of a trial. One with no usable result is told as worse than any that has one."""

import math
from collections.abc import Iterable

from tune.scoring import Objective, Point


def is_usable(point: Point | None) -> bool:
    return point is not None and all(map(math.isfinite, point.costs))


def miss(point: Point | None) -> float:
    """From 0 for a result that is not known to break a constraint, up to 1 for no result."""
    if not (point and is_usable(point)):
        return 1.0
    return point.violation / (1 + point.violation) if point.infeasible else 0.0


class Telling:
    """Turns results into one score for each objective, given the results that there are so far."""

    def __init__(self, objective: Objective, seen: Iterable[Point | None] = ()) -> None:
        self._objective = objective
        self._best = [math.inf] * len(objective.modes)
        self._worst = [-math.inf] * len(objective.modes)
        for point in seen:
            self.see(point)

    def __bool__(self) -> bool:
        """Whether there is a result that others can be worse than."""
        return math.isfinite(self._worst[0])

    def see(self, point: Point | None) -> None:
        if point and is_usable(point):
            self._best = [*map(min, self._best, point.costs)]
            self._worst = [*map(max, self._worst, point.costs)]

    def scores(self, point: Point | None) -> list[float]:
        """Infeasible results lie below the worst, by how far they miss. A trial with none lies below them."""
        if point is None or miss(point):
            point = self._below_the_worst(miss(point))
        return [*self._objective.scores(point).values()]

    def _below_the_worst(self, share: float) -> Point:
        ends = zip(self._best, self._worst, strict=True)
        if not self._objective.constraints:
            return Point(0.0, tuple(worst + (worst - best) / 10 for best, worst in ends))
        return Point(0.0, tuple(worst + (worst - best or 1) * (0.1 + share) for best, worst in ends))
