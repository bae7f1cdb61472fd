"""Estimates how much of the trials' ranking each parameter explains.

The model is a regression with a curve for each range, a level for each option and a term for each pair. Each
term is shrunk by its own evidence (automatic relevance determination), so one with no effect gets no share.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.polynomial.legendre import legvander

from tune.analysis.dimensions import Dimension

_FEWEST_TRIALS = 12
_TRIALS_FOR_EACH_PARAMETER = 4
_DEGREE = 3
_MOST_OPTIONS = 50
_MOST_PAIRED = 8
_MOST_OPTIONS_PAIRED = 4
_ROUNDS = 40


@dataclass(frozen=True)
class Importance:
    """Each parameter's share of the variance of the ranking, and how well the model fits."""

    # The variance of the ranking that each parameter explains, the largest first. The sum is at most 1.
    shares: dict[Dimension, float]
    # The variance that the model explains in trials that it has not seen.
    fit: float
    # For each range, where its curve is best: from 0 at the low bound to 1 at the high one.
    peaks: dict[Dimension, float]


def trials_needed(dimensions: Sequence[Dimension], normalized_ranks: Mapping[int, float]) -> int:
    present = sum(number in dimension.values for dimension in dimensions for number in normalized_ranks)
    return max(_FEWEST_TRIALS, round(_TRIALS_FOR_EACH_PARAMETER * present / max(1, len(normalized_ranks))))


def importance(dimensions: Sequence[Dimension], normalized_ranks: Mapping[int, float]) -> Importance | None:
    """The parameters' importances, or None if there are too few trials."""
    if not dimensions or len(normalized_ranks) < trials_needed(dimensions, normalized_ranks):
        return None

    target = np.array(list(normalized_ranks.values()))
    if not np.ptp(target):
        return Importance(dict.fromkeys(dimensions, 0.0), 0.0, {})
    target = (target - target.mean()) / target.std()
    terms: dict[tuple[Dimension, ...], np.ndarray] = {
        (dimension,): _columns(dimension, list(normalized_ranks)) for dimension in dimensions
    }
    weights, fit = _fit(list(terms.values()), target)
    strength = {d: (terms[d,] @ own).var() for d, own in zip(dimensions, weights, strict=True)}
    strongest = sorted(dimensions, key=lambda dimension: -strength[dimension])[:_MOST_PAIRED]
    paired = terms | {(a, b): _products(a, b, terms) for a, b in combinations(strongest, 2)}
    # With few trials to each term, pairs would fit the noise.
    if len(target) >= 4 * len(paired):
        terms, (weights, fit) = paired, _fit(list(paired.values()), target)
    shares, peaks, grid = dict.fromkeys(dimensions, 0.0), {}, np.linspace(0, 1, 41)
    for (owners, columns), own in zip(terms.items(), weights, strict=True):
        for owner in owners:
            shares[owner] += float((columns @ own).var()) / len(owners)
        if len(owners) == 1 and not owners[0].options:
            peaks[owners[0]] = float(grid[np.argmax(_curves(grid) @ own)])
    total = max(1.0, sum(shares.values()))
    ranked = sorted(shares, key=lambda dimension: -shares[dimension])
    return Importance({dimension: shares[dimension] / total for dimension in ranked}, fit, peaks)


def _curves(fractions: np.ndarray) -> np.ndarray:
    return legvander(2 * fractions.clip(0, 1) - 1, _DEGREE)[:, 1:]


def _columns(dimension: Dimension, numbers: list[int]) -> np.ndarray:
    """Centred, and zero in the trials that lack the parameter."""
    present = np.array([number in dimension.values for number in numbers])
    values = [dimension.values[number] for number in numbers if number in dimension.values]
    if dimension.options:
        commonest = [option for option, _ in Counter(values).most_common(_MOST_OPTIONS)]
        own = np.equal.outer(values, commonest).astype(float)
    else:
        own = _curves(np.array([dimension.fraction(value) for value in values]))
    columns = np.zeros((len(numbers), own.shape[1]))
    if values:
        columns[present] = own - own.mean(axis=0)
    return columns


def _products(a: Dimension, b: Dimension, terms: Mapping[tuple[Dimension, ...], np.ndarray]) -> np.ndarray:
    left, right = (terms[d,][:, : _MOST_OPTIONS_PAIRED if d.options else 1] for d in (a, b))
    columns = (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)
    return columns - columns.mean(axis=0)


def _fit(terms: list[np.ndarray], target: np.ndarray) -> tuple[list[np.ndarray], float]:
    """Each term's weights, by MacKay's updates, and the share of variance explained with one left out."""
    sizes = [term.shape[1] for term in terms]
    design, owner = np.hstack(terms), np.repeat(np.arange(len(terms)), sizes)
    gram, projection = design.T @ design, design.T @ target
    precision, noise = np.ones(len(terms)), 0.5
    for _ in range(_ROUNDS):
        covariance = np.linalg.inv(gram / noise + np.diag(precision[owner]))
        weights = covariance @ projection / noise
        residuals = target - design @ weights
        leverage_scale = 1 / noise
        determined = np.bincount(owner, 1 - precision[owner] * covariance.diagonal(), len(terms))
        precision = (determined / (np.bincount(owner, weights**2, len(terms)) + 1e-12)).clip(0.1, 1e6)
        noise = max(1e-3, residuals @ residuals / max(1.0, len(target) - 1 - determined.sum()))
    leverage = ((design @ covariance) * design).sum(axis=1) * leverage_scale + 1 / len(target)
    unseen = residuals / (1 - leverage).clip(1e-3)
    return np.split(weights, np.cumsum(sizes)[:-1]), max(0.0, 1 - float(np.mean(unseen**2)))
