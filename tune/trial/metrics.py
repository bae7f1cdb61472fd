"""Collects what a loop reports, without making it wait for the GPU."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from tune.protocol.messages import Channel, StepsLogged

Number = float | torch.Tensor
# For each name, the weighted sum of its values and the sum of their weights.
Sums = dict[str, tuple[float, float]]

_MOST_PENDING = 1024


def as_numbers(values: Mapping[str, Any], method: str) -> dict[str, Number]:
    if not isinstance(values, Mapping) or not all(isinstance(name, str) and name for name in values):
        raise TypeError(f'{method} takes a dict of names and numbers, as in {method}({{"val/loss": loss}})')
    # As plain text, since the driver cannot load an enum of the user's.
    return {str.__str__(name): as_number(value, f"{method}: {name}") for name, value in values.items()}


def as_number(value: Any, what: str) -> Number:
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        if math.prod(value.shape) != 1:
            raise TypeError(f"{what} has the shape {tuple(value.shape)}. Reduce it, for example with .mean()")
        if isinstance(value, torch.Tensor) and not value.is_cpu:
            # The copy guards against a running total that the loop goes on changing in place.
            return value.detach().clone()
        # Small tensors that are held on the CPU pin the heap between large ones, and it grows by gigabytes.
        return float(value.item())
    if not hasattr(value, "__float__"):
        raise TypeError(f"{what} must be a number or a one-element tensor, got {value!r:.80}")
    return float(value)


@dataclass
class _Series:
    weighted: bool
    pairs: list[tuple[Number, Number]] = field(default_factory=list)
    total: float = 0.0
    weight: float = 0.0

    def fold(self) -> tuple[float, float]:
        for value, weight in self.pairs:
            # The mean of an empty batch is NaN, and must not count.
            if count := float(weight):
                self.total += float(value) * count
                self.weight += count
        self.pairs.clear()
        return self.total, self.weight


class MetricAccumulator:
    """One rank's reports in one epoch."""

    def __init__(self) -> None:
        self._series: dict[str, _Series] = {}

    def __bool__(self) -> bool:
        return bool(self._series)

    def add(self, values: Mapping[str, Number], weight: Number | None) -> None:
        for name, value in values.items():
            series = self._series.get(name)
            if series is None or weight is None or not series.weighted:
                series = self._series[name] = _Series(weighted=weight is not None)
            series.pairs.append((value, 1.0 if weight is None else weight))
            if len(series.pairs) >= _MOST_PENDING:
                series.fold()

    def take(self) -> Sums:
        sums = {name: series.fold() for name, series in self._series.items()}
        self._series.clear()
        return sums


def means(ranks: Iterable[Sums]) -> dict[str, float]:
    """Each name's mean over the ranks that reported it, by their weights."""
    merged: Sums = {}
    for sums in ranks:
        for name, (total, weight) in sums.items():
            total_before, weight_before = merged.get(name, (0.0, 0.0))
            merged[name] = total_before + total, weight_before + weight
    return {name: total / weight for name, (total, weight) in merged.items() if weight}


_SECONDS_BETWEEN_BATCHES = 2.0


class Steps:
    """Sends step metrics in batches."""

    def __init__(self, channel: Channel, active: bool) -> None:
        self._channel, self._active = channel, active
        self._points: list[tuple[str, int, Number]] = []
        self._sent_at = time.monotonic()

    def add(self, values: Mapping[str, Number], step: int) -> None:
        if self._active:
            self._points += [(name, step, value) for name, value in values.items()]
            if time.monotonic() - self._sent_at > _SECONDS_BETWEEN_BATCHES:
                self.flush()

    def flush(self) -> None:
        if self._points:
            points = [(name, step, float(value)) for name, step, value in self._points]
            self._channel.send(StepsLogged(points))
        self._points, self._sent_at = [], time.monotonic()
