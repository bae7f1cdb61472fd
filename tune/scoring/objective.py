"""The one rule for scores, constraints, rungs and divergence. Workers and the driver both apply it."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

Mode = Literal["min", "max"]
# The violation of an epoch that did not report all that it is judged by.
UNKNOWN = math.inf
_LARGEST_VIOLATION = 1e100


def scored_model(names: Iterable[str], metric: str) -> str | None:
    """Which of the kept models the metric is about: with val/ema/accuracy, the one that is kept as ema."""
    kept = [*names]
    in_metric = [name for name in kept if f"/{name}/" in metric]
    return next((name for name in [*in_metric, "model", *kept] if name in kept), None)


def _turned(value: float, mode: Mode) -> float:
    return value if mode == "min" else 0.0 - value  # which never gives -0.0


class Point(NamedTuple):
    """A result in the form in which results are compared: of two points, the smaller is the better."""

    # 0 if it meets the constraints, and else how far it is from that.
    violation: float
    # One for each objective, with its sign chosen so that lower is better.
    costs: tuple[float, ...]

    @property
    def infeasible(self) -> bool:
        """Whether it is known to break a constraint."""
        return 0 < self.violation < UNKNOWN


def mean_point(points: Sequence[Point]) -> Point:
    """It meets the constraints only if all do."""
    columns = zip(*(point.costs for point in points), strict=True)
    violation = max(point.violation for point in points)
    return Point(violation, tuple(math.fsum(column) / len(points) for column in columns))


class Constraint(NamedTuple):
    """The bounds of a reported value. Both are included."""

    name: str
    low: float | None = None
    high: float | None = None

    def violation(self, value: float) -> float:
        """By how much the value misses a bound, as a share of that bound, so that units do not matter."""
        if self.low is not None and not value >= self.low:
            return min(_LARGEST_VIOLATION, (self.low - value) / (abs(self.low) or 1))
        if self.high is not None and not value <= self.high:
            return min(_LARGEST_VIOLATION, (value - self.high) / (abs(self.high) or 1))
        return 0.0

    def __str__(self) -> str:
        bounds = (("at least", self.low), ("at most", self.high))
        return " and ".join(f"{words} {bound:g}" for words, bound in bounds if bound is not None)


@dataclass(frozen=True)
class Objective:
    """What a sweep optimises, and over how many epochs."""

    metric: str
    mode: Mode
    epochs: int
    # The epochs after which the scheduler decides.
    rungs: Sequence[int] = ()
    # None scores the best epoch. A number scores the mean of that many last values.
    window: int | None = None
    # The path of the parameter that gives each trial its own `epochs`. The sweep's is then the largest.
    epochs_from: str | None = None
    # The objectives after the first.
    others: Mapping[str, Mode] = field(default_factory=dict)
    constraints: Sequence[Constraint] = ()
    repeats: int = 1
    # The numbers of complete repeats after which the scheduler decides.
    repeat_rungs: Sequence[int] = ()
    # How many trials on the front are trained to the end, and keep their checkpoints.
    front_size: int = 0
    # A command may still be saving after its last epoch, so only its exit completes a training.
    ends_by_exit: bool = False

    @cached_property
    def modes(self) -> dict[str, Mode]:
        return {self.metric: self.mode, **self.others}

    @cached_property
    def names(self) -> list[str]:
        """All that an epoch must report to be a trial's best."""
        return [*dict.fromkeys([*self.modes, *(constraint.name for constraint in self.constraints)])]

    def ending_at(self, epochs: int) -> "Objective":
        """The objective of a trial with a last epoch of its own, which has only the rungs before that.

        At a rung that is its last epoch it does not compete, or it would take a place that it cannot use.
        """
        return replace(self, epochs=epochs, rungs=self.rungs[: bisect_left(self.rungs, epochs)])

    def cost(self, score: float) -> float:
        """The score turned so that lower is better in both modes."""
        return _turned(score, self.mode)

    def point(self, values: Mapping[str, float]) -> Point:
        costs = tuple(
            math.inf if name not in values else _turned(values[name], mode)
            for name, mode in self.modes.items()
        )
        if any(name not in values for name in self.names):
            return Point(UNKNOWN, costs)
        return Point(sum(limit.violation(values[limit.name]) for limit in self.constraints), costs)

    def scores(self, point: Point) -> dict[str, float]:
        """The value of each objective."""
        pairs = zip(self.modes.items(), point.costs, strict=True)
        return {name: _turned(cost, mode) for (name, mode), cost in pairs}

    def is_metric_or_loss(self, name: str) -> bool:
        return name == self.metric or name.lower().endswith("loss")

    def divergence(self, values: Mapping[str, float], weights_finite: bool = False) -> str | None:
        """Why an epoch with these values has diverged, if it has. A loss counts only if the weights broke."""
        for name, value in values.items():
            counts = name in self.modes or (not weights_finite and self.is_metric_or_loss(name))
            if counts and not math.isfinite(value):
                return f"{name} is {value}"
        return None


@dataclass
class RunningScore:
    """The result of one training so far, built up epoch by epoch.

    Until an epoch meets the constraints, it is that of the epoch which came nearest.
    """

    objective: Objective
    point: Point | None = None
    best_epoch: int | None = None
    rung_points: dict[int, Point] = field(default_factory=dict)
    recent: list[Point] = field(default_factory=list)

    @property
    def score(self) -> float | None:
        return None if self.point is None else self.objective.cost(self.point.costs[0])

    @property
    def is_whole(self) -> bool:
        """Whether its epoch has reported all that it is judged by."""
        return self.point is not None and self.point.violation < UNKNOWN

    def add(self, epoch: int, values: Mapping[str, float], trained: bool = True) -> int | None:
        """Counts an epoch. Returns the rung at which the trial is now to be judged, if there is one."""
        objective = self.objective
        if objective.metric not in values or objective.divergence(values, weights_finite=True):
            return None
        point = objective.point(values)
        if objective.window is not None:
            earlier = [one for one in self.recent if math.inf not in one.costs]
            self.recent = [*earlier, point][-objective.window :]
            self.point, self.best_epoch = Point(point.violation, mean_point(self.recent).costs), epoch
        elif self.point is None or point < self.point:
            self.point, self.best_epoch = point, epoch
        if not trained:
            return None
        # A loop that validates rarely can pass several rungs at once. The highest one decides.
        reached = objective.rungs[len(self.rung_points) : bisect_right(objective.rungs, epoch)]
        self.rung_points.update(dict.fromkeys(reached, self.point))
        return reached[-1] if reached and epoch < objective.epochs else None
