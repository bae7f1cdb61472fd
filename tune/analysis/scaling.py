"""Finds where each parameter is best at each size, and carries that trend to a larger size.

The scores are fitted by a parabola in each parameter, which has one curvature for all sizes and an optimum
for each. A line through the optima, over the logarithm of the size, is a power law for a log range.
All values here run from 0 to 1 over their range.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

_DRAWS, _LEAST_FREEDOM = 4000, 3
# An optimum is pinned down if its 90% interval is narrower than this, and it lies in the range.
_WIDEST, _MARGIN = 0.6, 0.05
# How far real optima are expected to stray from a line.
_STRAY = 0.03


class Interval(NamedTuple):
    """A median, between the bounds of a 90% interval."""

    low: float
    middle: float
    high: float

    @classmethod
    def of(cls, draws: np.ndarray) -> "Interval":
        return cls(*np.quantile(draws, [0.05, 0.5, 0.95]).tolist())


def optima(groups: np.ndarray, x: np.ndarray, costs: np.ndarray) -> dict[int, np.ndarray]:
    """For each parameter that is pinned down, draws of its optimum, with a column for each group.

    Args:
        groups: Each finished trial's size, as an index from 0.
        x: Its parameters.
        costs: Its score, turned so that lower is better.
    """
    kept = np.ones(len(costs), bool)
    for group in np.unique(groups):  # a parabola holds only near the optimum
        own = costs[groups == group]
        fence = max(own.min() + 3 * (np.median(own) - own.min()), np.quantile(own, 0.8))
        kept &= (groups != group) | (costs <= fence)
    data = groups[kept], x[kept] - 0.5, costs[kept]
    # Where two parameters trade off, each optimum depends on the other's. That takes more trials to tell.
    together = _draw(*data, [*combinations(range(x.shape[1]), 2)])
    return together if len(together) == x.shape[1] else _draw(*data, [])


def _draw(
    groups: np.ndarray, x: np.ndarray, costs: np.ndarray, pairs: list[tuple[int, int]]
) -> dict[int, np.ndarray]:
    count, width = int(groups.max()) + 1, x.shape[1]
    member = np.equal.outer(groups, np.arange(count)).astype(float)
    slopes = (member[:, :, None] * x[:, None, :]).reshape(len(x), -1)
    design = np.column_stack([slopes, x**2, *(x[:, a] * x[:, b] for a, b in pairs), member])
    if (freedom := len(costs) - design.shape[1]) < _LEAST_FREEDOM * (1 + bool(pairs)):
        return {}
    inverse = np.linalg.inv(design.T @ design + 1e-10 * np.eye(design.shape[1]))
    weights, rng = inverse @ design.T @ costs, np.random.default_rng(0)
    scales = np.sqrt(((costs - design @ weights) ** 2).sum() / rng.chisquare(freedom, (_DRAWS, 1)))
    draws = weights + scales * rng.multivariate_normal(
        np.zeros(len(weights)), inverse, _DRAWS, check_valid="ignore"
    )
    linear, squares, crossed, _ = np.split(draws, np.cumsum([count * width, width, len(pairs)]), axis=1)
    bend = 2 * squares[:, :, None] * np.eye(width)
    for column, (a, b) in enumerate(pairs):
        bend[:, a, b] = bend[:, b, a] = crossed[:, column]
    best = 0.5 - np.linalg.pinv(bend) @ linear.reshape(_DRAWS, count, width).transpose(0, 2, 1)
    is_bowl = np.linalg.eigvalsh(bend)[:, :1] > 0 if pairs else squares > 0
    low, middle, high = np.quantile(best, [0.05, 0.5, 0.95], axis=0)
    is_pinned = ((high - low < _WIDEST) & (np.abs(middle - 0.5) < 0.5 + _MARGIN)).all(axis=1)
    return {int(column): best[:, column] for column in np.flatnonzero(is_pinned & (is_bowl.mean(0) > 0.975))}


def carried_to(sizes: np.ndarray, draws: np.ndarray, size: float) -> Interval:
    """The optimum at another size. It allows for the optima's errors, and for straying from a line."""
    rng, at = np.random.default_rng(0), np.column_stack([np.ones(len(sizes)), np.log(sizes / size)])
    low, middle, high = np.quantile(draws, [0.05, 0.5, 0.95], axis=0)
    strays = np.linspace(0.001, 8 * _STRAY, 80)
    weights = 1 / (((high - low) / 3.29) ** 2 + strays[:, None] ** 2)
    information = np.einsum("ts,si,sj->tij", weights, at, at)
    fits = np.linalg.solve(information, at.T * weights[:, None, :])
    misfit = (weights * (middle - (fits @ middle) @ at.T) ** 2).sum(axis=1)
    evidence = (np.log(weights).sum(axis=1) - np.linalg.slogdet(information)[1] - misfit) / 2
    chances = np.exp(evidence - evidence.max()) / (1 + (strays / _STRAY) ** 2) ** 1.5
    taken = rng.choice(len(strays), _DRAWS, p=chances / chances.sum())
    strayed = strays[taken, None] * rng.normal(size=(_DRAWS, len(sizes) + 1))
    return Interval.of((fits[taken, 0] * (draws + strayed[:, 1:])).sum(axis=1) + strayed[:, 0])
