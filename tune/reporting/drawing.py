"""Builds plots out of paths and labels, which `plot.html` writes out as SVG.

A plot is as wide as its place on the page, while its text and its dots keep their size. So positions
across are percentages, and positions down are pixels.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from tune.reporting import formatting

Point = tuple[float, float]

LETTER_WIDTH = 7.5
_TOP = 22
_CROSS, _ARROW_UP, _ARROW_DOWN = "M-3-3l6 6m0-6l-6 6", "M-4.5 3h9L0-5z", "M-4.5-3h9L0 5z"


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

    def side(self, value: float) -> int:
        """-1 below the low end, 1 above the high end, and 0 between them."""
        return (value > self.high) - (value < self.low)

    def ticks(self) -> list[tuple[float, str]]:
        if self.names:
            room, every = max(9, 48 // len(self.names)), math.ceil(len(self.names) / 8)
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
    # A symbol is drawn around this position, in pixels, so that it is never stretched.
    at: Point | None = None


class Label(NamedTuple):
    """A text at a position in a plot."""

    x: float
    y: float
    text: str
    anchor: str = "middle"


@dataclass
class Plot:
    """One chart: two axes, and the marks and labels drawn on them."""

    title: str
    x: Ruler
    y: Ruler
    height: int = 300
    # The pixels to its left, for labels.
    left: float = 0
    # For parallel coordinates: the name of each axis, and the fewest pixels between two.
    columns: Sequence[str] = ()
    column_width: float = 0
    marks: list[Mark] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)

    @property
    def floor(self) -> float:
        return self.height - (8 if self.columns else 58)

    @property
    def leaves_out(self) -> bool:
        """Whether some value lies off the scale."""
        return any(mark.style.startswith("beyond") for mark in self.marks)

    def across(self, value: float) -> float:
        margin = 0 if self.columns else 2
        return round(margin + self.x.fraction(value) * (100 - 2 * margin), 2)

    def up(self, value: float) -> float:
        """What is off the scale lies a step beyond its end."""
        return round(self.floor - self.y.fraction(value) * (self.floor - _TOP) - 10 * self.y.side(value), 1)

    def frame(self, x_name: str = "") -> "Plot":
        for value, text in self.y.ticks():
            self.marks.append(Mark(f"M0 {self.up(value)}H100", "grid"))
            self.labels.append(Label(0, self.up(value) + 4, text, "end"))
            self.left = max(self.left, 8 + LETTER_WIDTH * len(text))
        self.marks.append(Mark(f"M0 {self.floor + 20}H100", "axis"))
        ticks = self.x.ticks()
        # Labels that would touch on a phone take turns on two lines.
        crowded = len(ticks) * max((len(text) + 1 for _, text in ticks), default=0) > 36
        for index, (value, text) in enumerate(ticks):
            second_line = crowded and index % 2
            self.marks.append(Mark(f"M{self.across(value)} {self.floor + 20}v4", "axis"))
            if not (second_line and x_name):
                self.labels.append(Label(self.across(value), self.floor + 36 + 16 * second_line, text))
        self.labels.append(Label(50, self.height - 5, x_name))
        return self

    def upright(self, x: float, style: str) -> None:
        self.marks.append(Mark(f"M{self.across(x)} 16V{min(self.floor + 20, self.height - 8)}", style))

    def line(self, points: Iterable[Point], style: str, trial: int | None = None) -> None:
        """Draw a line, or a dot for a single point. What is off the scale is dotted, and has arrows."""
        runs = [(side, [*run]) for side, run in groupby(points, key=lambda point: self.y.side(point[1]))]
        for index, (side, run) in enumerate(runs):
            if not side:
                # A line of no length has round ends, and so is a dot.
                is_dot = len(run) == 1 and len(runs) == 1
                self.marks.append(Mark(f"{self._path(run)}h0", f"dot {style}" if is_dot else style, trial))
                continue
            before = runs[index - 1][1][-1:] if index else []
            after = runs[index + 1][1][:1] if runs[index + 1 :] else []
            ends = [*dict.fromkeys([run[0], run[-1]])]
            if len(whole := before + ends + after) > 1:
                self.marks.append(Mark(self._path(whole), f"beyond {style}", trial))
            arrow = _ARROW_UP if side > 0 else _ARROW_DOWN
            kind = f"beyond arrow {style}"
            self.marks += [Mark(arrow, kind, trial, (self.across(x), self.up(y))) for x, y in ends]

    def area(self, outline: Sequence[Point], style: str) -> None:
        if outline:
            self.marks.append(Mark(f"{self._path(outline)}z", style))

    def cross(self, x: float, style: str, trial: int) -> None:
        """Draw a cross below the lowest score, for a trial that has no score."""
        self.marks.append(Mark(_CROSS, style, trial, (self.across(x), self.floor + 12)))

    def _path(self, points: Iterable[Point]) -> str:
        return "M" + "L".join(f"{self.across(x)} {self.up(y)}" for x, y in points)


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
