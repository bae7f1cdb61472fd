"""Builds plots out of paths and labels, which `plot.html` writes out as SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tune.reporting import formatting

Point = tuple[float, float]


@dataclass(frozen=True)
class Ruler:
    """The scale of one axis of a plot, with its ticks."""

    low: float
    high: float
    log: bool = False
    # Names for 0, 1, 2, ..., in place of numbers.
    names: Sequence[str] = ()
    whole: bool = False

    def fraction(self, value: float) -> float:
        """From 0 to 1. What lies beyond an end is drawn at that end."""
        turn = math.log if self.log else lambda number: number / 2  # halved, so that no difference overflows
        span, inside = turn(self.high) - turn(self.low), min(max(value, self.low), self.high)
        return (turn(inside) - turn(self.low)) / span if span else 0.5

    def ticks(self) -> list[tuple[float, str]]:
        if self.names:
            room, every = max(6, 48 // len(self.names)), math.ceil(len(self.names) / 8)
            return [(at, formatting.value(self.names[at], room)) for at in range(0, len(self.names), every)]
        if self.log and self.high / self.low >= 5:
            decades = range(math.floor(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
            leads = (1,) if self.high / self.low > 150 else (1, 2, 5)
            values = [float(f"{lead}e{d}") for d in decades[:: math.ceil(len(decades) / 7)] for lead in leads]
        elif (rough := self.high / 5 - self.low / 5) > 1e-300:
            unit = 10.0 ** math.floor(math.log10(rough))
            step = max(self.whole, next(lead * unit for lead in (1, 2, 5, 10) if lead * unit >= rough * 0.8))
            counts = range(math.floor(self.low / step), math.ceil(self.high / step) + 1)
            values = [float(f"{count * step:.12g}") for count in counts]
        else:
            values = [self.low]
        return [(value, f"{value:.10g}") for value in values if self.low <= value <= self.high]


class Mark(NamedTuple):
    """An SVG path with its CSS classes, and the trial that it belongs to."""

    path: str
    style: str
    trial: int | None = None


class Label(NamedTuple):
    """A text at a position in a plot."""

    x: float
    y: float
    text: str
    anchor: str = "middle"
    style: str = ""


@dataclass
class Plot:
    """One chart: two axes, and the marks and labels drawn on them."""

    title: str
    x: Ruler
    y: Ruler
    width: int = 560
    height: int = 300
    left: int = 56
    marks: list[Mark] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)

    @property
    def floor(self) -> float:
        return self.height - 54

    def across(self, value: float) -> float:
        return round(self.left + 8 + self.x.fraction(value) * (self.width - self.left - 30), 1)

    def up(self, value: float) -> float:
        return round(self.floor - self.y.fraction(value) * (self.floor - 22), 1)

    def frame(self, x_name: str = "") -> "Plot":
        for value, text in self.y.ticks():
            self.marks.append(Mark(f"M{self.left} {self.up(value)}H{self.width - 12}", "grid"))
            self.labels.append(Label(self.left - 6, self.up(value) + 4, text, "end"))
        self.marks.append(Mark(f"M{self.left} {self.floor + 16}H{self.width - 12}", "axis"))
        for value, text in self.x.ticks():
            self.marks.append(Mark(f"M{self.across(value)} {self.floor + 16}v4", "axis"))
            self.labels.append(Label(self.across(value), self.floor + 32, text))
        self.labels.append(Label((self.width + self.left) / 2, self.height - 6, x_name))
        return self

    def line(self, points: Iterable[Point], style: str, trial: int | None = None) -> None:
        if path := "L".join(f"{self.across(x)} {self.up(y)}" for x, y in points):
            # A line of no length has round ends, and so is a dot.
            self.marks.append(Mark(f"M{path}h0", style if "L" in path else f"dot {style}", trial))

    def cross(self, x: float, style: str, trial: int) -> None:
        """Draw a cross below the lowest score, for a trial that has no score."""
        self.marks.append(Mark(f"M{self.across(x) - 3:.1f} {self.floor + 6}l6 6m0-6l-6 6", style, trial))


def score_ruler(scores: Sequence[float], mode: str) -> Ruler:
    """An axis for scores.

    It leaves out the worst outliers, which would squeeze the scores that matter into a line.
    """
    sign = 1 if mode == "min" else -1
    costs = sorted(sign * score for score in scores) or [0.0]
    best, quartile = costs[0], costs[len(costs) * 3 // 4]
    fence = quartile + (quartile - best) if quartile > best else costs[-1]
    low, high = sorted((sign * best, sign * max(cost for cost in costs if cost <= fence)))
    margin = high / 25 - low / 25
    return Ruler(low - margin, high + margin)
