"""The numeric distributions: how a position on an axis becomes a parameter's value, and back."""

import math
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from statistics import NormalDist

# A normal is searched over its quantile. Without this cut, the ends of the axis would be infinite.
TAIL = 0.001


class Scale:
    """The position is the value."""

    def value(self, position: float) -> float:
        return position

    def position(self, value: float) -> float:
        return value


@dataclass(frozen=True)
class Steps(Scale):
    """The position counts steps from the start. Fractions keep three steps of 0.1 at exactly 0.3."""

    start: Fraction
    step: Fraction
    whole: bool

    def value(self, position: float) -> float:
        value = self.start + self.step * int(position)
        return int(value) if self.whole else float(value)

    def position(self, value: float) -> float:
        return round((exact(value) - self.start) / self.step)


@dataclass(frozen=True)
class Normal(Scale):
    """A normal distribution. The position is the quantile."""

    mean: float
    deviation: float

    def value(self, position: float) -> float:
        value = NormalDist(self.mean, self.deviation).inv_cdf(position)
        # Dropping the last digits lets a value survive the trip to its quantile and back.
        return round(value, 10 - math.floor(math.log10(self.deviation))) + 0.0

    def position(self, value: float) -> float:
        return NormalDist(self.mean, self.deviation).cdf(value)


@dataclass(frozen=True)
class LogNormal(Scale):
    """A log-normal distribution. The position is the quantile."""

    median: float
    factor: float

    def value(self, position: float) -> float:
        return float(f"{self.median * self.factor ** NormalDist().inv_cdf(position):.11g}")

    def position(self, value: float) -> float:
        if value <= 0:
            return 0
        return NormalDist(math.log(self.median), math.log(self.factor)).cdf(math.log(value))


@dataclass(frozen=True)
class Rounded(Scale):
    """Another scale's values, rounded to the nearest multiple of a unit."""

    inner: Scale
    unit: float

    def value(self, position: float) -> float:
        unit = exact(self.unit)
        value = round(exact(self.inner.value(position)) / unit) * unit
        return int(value) if isinstance(self.unit, int) else float(value)

    def position(self, value: float) -> float:
        return self.inner.position(value)


def exact(number: float) -> Fraction:
    """The decimal that was written, rather than the binary fraction that stands for it."""
    return Fraction(Decimal(str(number)))
