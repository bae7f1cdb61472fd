"""One searched dimension, as a sampler sees it."""

import math
import random
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal


@dataclass(frozen=True)
class Axis:
    """One searched dimension. A `choice` is an index, an `int` a whole number, and a `float` any number."""

    key: str  # unique, also across branches: optimizer[1].lr
    path: str  # where the value goes in params: optimizer.lr
    kind: Literal["float", "int", "choice"]
    low: float
    high: float
    log: bool = False
    weights: tuple[float, ...] | None = field(default=None, hash=False)

    def at(self, u: float) -> float:
        """The value at quantile `u`, from 0 to 1."""
        if self.weights:
            totals = list(accumulate(self.weights))
            return self.nearest(bisect_right(totals, u * totals[-1]))
        if self.kind == "float":
            return self.nearest(self._between(self.low, self.high, u))
        if self.log:
            # Each whole number owns the half unit on either side, so that the ends get their full share.
            return self.nearest(self._between(self.low - 0.5, self.high + 0.5, u))
        return self.nearest(self.low + math.floor(u * (self.high - self.low + 1)))

    def quantile(self, position: float) -> float:
        """The inverse of `at`, for a range. A whole number maps to the middle of its interval."""
        margin = 0.0 if self.kind == "float" else 0.5
        scale = math.log if self.log else float
        low, high = scale(self.low - margin), scale(self.high + margin)
        return (scale(position) / 2 - low / 2) / (high / 2 - low / 2)

    def around(self, position: float, width: float, rng: random.Random) -> float:
        """A normal draw about a position of a range. `width` is its standard deviation, as a share."""
        # Mirrored at the ends, where clipping would pile draws up.
        shifted = abs(rng.gauss(self.quantile(position), width)) % 2
        return self.at(min(shifted, 2 - shifted))

    def nearest(self, position: float) -> float:
        inside = min(max(position, self.low), self.high)
        return float(inside) if self.kind == "float" else round(inside)

    def _between(self, low: float, high: float, u: float) -> float:
        if self.log:
            return math.exp((1 - u) * math.log(low) + u * math.log(high))
        return (1 - u) * low + u * high


Pick = Callable[[Axis], float]
