"""Where the compared options are sizes: how each parameter's best value moves, and where that leads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from tune.analysis.dimensions import Dimension
from tune.analysis.scaling import Interval, carried_to, optima
from tune.config.compared import ComparedChoice
from tune.space.tree import Choice
from tune.storage.state import SweepState

FEWEST_SIZES = 3
_FEWEST_FINISHED, _CONTINUED = 3, 8


@dataclass(frozen=True)
class Numeric:
    """A range, or a choice among numbers, as a scale from 0 to 1."""

    dimension: Dimension

    @cached_property
    def _listed(self) -> list[float]:
        node = self.dimension.node
        return [option.complete() for option in node.options] if isinstance(node, Choice) else []

    @cached_property
    def ends(self) -> tuple[float, float]:
        values = self._listed or [self.dimension.bound(False), self.dimension.bound(True)]
        return min(values), max(values)

    @cached_property
    def is_log(self) -> bool:
        node, (low, high) = self.dimension.node, self.ends
        return low > 0 and (high / low >= 4 if self._listed else node.axis.log or "lognormal" in node.written)

    @property
    def is_whole(self) -> bool:
        return all(isinstance(end, int) for end in self._listed or self.ends)

    @cached_property
    def allowed(self) -> list[float]:
        """Of a choice of whole numbers, such as heads, where those in between may not work.

        One that doubles, or goes in equal steps, is continued.
        """
        if not (self._listed and self.is_whole):
            return []
        listed = sorted(self._listed)
        first, step, more = listed[0], listed[1] - listed[0], range(-_CONTINUED, len(listed) + _CONTINUED)
        if all(after == 2 * one for one, after in pairwise(listed)):
            return [int(one) for power in more if (one := first * 2.0**power).is_integer()]
        if all(after - one == step for one, after in pairwise(listed)):
            return [one for count in more if (one := first + count * step) >= min(first, 1)]
        return listed

    def value_in(self, number: int) -> float:
        """That of a trial."""
        value = self.dimension.values[number]
        return self._listed[int(value)] if self._listed else value

    def place_of(self, value: float) -> float:
        low, high, at = (math.log(max(one, 1e-300)) if self.is_log else one for one in (*self.ends, value))
        return (at - low) / (high - low)

    def value_at(self, place: float) -> float:
        """It never crosses 0 or 1 where the range does not, since those limit rates and shares."""
        low, high = self.ends
        if self.is_log:
            value = low * (high / low) ** min(max(place, -20), 20)
        else:
            value = max(low + place * (high - low), 0 if low >= 0 else -math.inf)
        value = min(value, (high + 1) / 2) if high <= 1 else value
        if self.allowed:
            return min(self.allowed, key=lambda one: abs(self.place_of(one) - self.place_of(value)))
        written = self.dimension.node.written
        if unit := written.get("step") or written.get("round"):
            value = round(low + unit * round((value - low) / unit), 12)
            value += unit * ((value <= 0 < low) - (high < 1 <= value))
            return round(value) if self.is_whole else float(f"{value:.12g}")
        return max(round(value), min(low, 1)) if self.is_whole else float(f"{value:.3g}")

    def distribution(self, low: float, value: float, high: float) -> Any:
        """As a space writes it, with only such values as the sweep's own could take."""
        if low == high:
            return value
        if self.allowed:
            return {"choice": [one for one in self.allowed if low <= one <= high], "default": value}
        units = {key: unit for key, unit in self.dimension.node.written.items() if key in ("step", "round")}
        kind = "log" * self.is_log + ("int" if self.is_whole and "round" not in units else "uniform")
        return {kind: [low, high], **units, "default": value}


@dataclass(frozen=True)
class Prediction:
    """A parameter's best value at some size, within a 90% interval."""

    dimension: Dimension
    low: float
    value: float
    high: float
    is_log: bool
    distribution: Any


@dataclass(frozen=True)
class Trend:
    """One parameter over the sizes."""

    scale: Numeric
    sizes: list[float]
    # Draws of its optimum at each size. None if the trials do not pin it down.
    draws: np.ndarray | None
    # The same for all sizes but the largest, from a fit that has not seen that one's trials.
    without_largest: np.ndarray | None

    def at(self, place: int) -> Prediction:
        """What the trials of one of `sizes` say."""
        assert self.draws is not None
        return self._as_values(Interval.of(self.draws[:, place]))

    def predict(self, size: float) -> Prediction:
        assert self.draws is not None
        return self._as_values(carried_to(np.array(self.sizes), self.draws, size))

    def self_test(self) -> Prediction | None:
        """The largest size, as the smaller ones predict it."""
        if self.without_largest is None:
            return None
        return self._as_values(carried_to(np.array(self.sizes[:-1]), self.without_largest, self.sizes[-1]))

    def _as_values(self, interval: Interval) -> Prediction:
        low, value, high = map(self.scale.value_at, interval)
        return Prediction(
            self.scale.dimension,
            low,
            value,
            high,
            self.scale.is_log,
            self.scale.distribution(low, value, high),
        )


def trends(compared: ComparedChoice, state: SweepState, dimensions: Sequence[Dimension]) -> list[Trend]:
    """For each number that all trials have. Only finished trials count, and only sizes with a few."""
    if (all_sizes := compared.sizes) is None:
        return []
    ranked = state.ranked_by_option()
    finished = {
        all_sizes[option]: [t for t in own if t.status == "completed"] for option, own in ranked.items()
    }
    sizes = sorted(size for size, own in finished.items() if len(own) >= _FEWEST_FINISHED)
    trials = [trial for size in sizes for trial in finished[size]]
    scales = [
        Numeric(one)
        for one in dimensions
        if one.node is not compared.node and _is_numeric(one) and all(t.number in one.values for t in trials)
    ]
    found, smaller = dict[int, np.ndarray](), dict[int, np.ndarray]()
    if scales and len(sizes) > 1:
        groups = np.array([place for place, size in enumerate(sizes) for _ in finished[size]])
        x = np.array([[scale.place_of(scale.value_in(trial.number)) for scale in scales] for trial in trials])
        costs, is_smaller = (
            np.array([trial.rank_key()[0].costs[0] for trial in trials]),
            groups < groups.max(),
        )
        found = optima(groups, x, costs)
        smaller = optima(groups[is_smaller], x[is_smaller], costs[is_smaller]) if len(sizes) > 2 else {}
    return [
        Trend(scale, sizes, found.get(column), smaller.get(column)) for column, scale in enumerate(scales)
    ]


def _is_numeric(dimension: Dimension) -> bool:
    node = dimension.node
    if not isinstance(node, Choice):
        return True
    return len(node.options) > 2 and node.is_of_numbers()
