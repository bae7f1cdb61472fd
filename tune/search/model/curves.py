"""Fits the Gaussian process to a sweep's results, at a cost that does not grow with their number."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from tune.scoring.objective import UNKNOWN
from tune.search.model.encoding import Encoding
from tune.search.model.gaussian_process import Inputs, Kernel, Posterior, fit
from tune.storage.state import Result

_MOST_RESULTS, _OF_THE_BEST = 150, 90
# The hyperparameters are fitted again whenever the results have grown by this factor.
_REFIT = 1.5
# How far an earlier sweep's weight may move from what its agreement gives it.
_LEEWAY = 0.3


def normal_scores(*keys: np.ndarray) -> np.ndarray:
    """Ranks as quantiles of a normal distribution, so that scale and outliers vanish. Ties share one."""
    order = np.lexsort(keys[::-1])
    is_first = np.r_[True, np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)]
    starts = np.flatnonzero(is_first)
    middles = (starts + np.r_[starts[1:], len(order)]) / 2
    scores = np.empty(len(order))
    scores[order] = ndtri(middles[np.cumsum(is_first) - 1] / len(order))
    return scores


class Observations:
    """A sweep's results as arrays. They only grow, so any start of them is what it was at the time."""

    def __init__(self, encoding: Encoding, objectives: int = 1) -> None:
        self.encoding = encoding
        self.rows = encoding.random(np.random.default_rng(0), 0)
        self.features = encoding.features(self.rows)
        # For each result: the trial, its progress, the violation, and the costs.
        self._table = np.empty((0, 3 + objectives))

    def __len__(self) -> int:
        return len(self._table)

    @property
    def trials(self) -> np.ndarray:
        return self._table[:, 0].astype(int)

    @property
    def progress(self) -> np.ndarray:
        return self._table[:, 1]

    def extend(self, params: Sequence[Mapping[str, Any]], results: Sequence[Result]) -> None:
        """Takes further trials' parameters, and further results."""
        if params:
            rows = np.array([*map(self.encoding.row, params)])
            self.rows = np.vstack([self.rows, rows])
            self.features = np.vstack([self.features, self.encoding.features(rows)])
        lacking = [math.inf] * (self._table.shape[1] - 2)
        entries = []
        for number, progress, point in results:
            judged = lacking if point is None else [point.violation, *point.costs]
            if point and point.violation == UNKNOWN and math.inf not in point.costs:
                judged[0] = 0.0  # a constraint that has not been reported yet says nothing
            entries.append([number, progress, *judged])
        if entries:
            self._table = np.vstack([self._table, entries])

    def scores(self, objective: int = 0, count: int | None = None) -> np.ndarray:
        """Of the first `count` results. Lower is better, and all progress is ranked together."""
        return normal_scores(self._table[:count, 2], self._table[:count, 3 + objective])


class CurveModel:
    """Predicts one objective's normal score. It depends on the results alone, so a resume rebuilds it."""

    def __init__(self, observations: Observations, objective: int = 0) -> None:
        self._observations, self._objective = observations, objective
        self._kernel: tuple[int, Kernel] | None = None

    def fitted(self, hints: np.ndarray | None = None, weights: np.ndarray | None = None) -> "Fitted":
        """`hints` has each earlier sweep's prediction for each trial, and `weights` how far to trust it."""
        count, due = len(self._observations), 4
        while math.ceil(due * _REFIT) <= count:
            due = math.ceil(due * _REFIT)
        due = min(due, count)
        if self._kernel is None or self._kernel[0] != due:
            inputs, y = self._sample(due)
            # With every hint, since the weights change with later results and this fit must not.
            inputs = inputs._replace(hints=None if hints is None else hints[inputs.trials])
            self._kernel = due, fit(inputs, y, self._observations.encoding.dimensions)
        return Fitted(self._kernel[1], *self._sample(count), hints, weights)

    def _sample(self, count: int) -> tuple[Inputs, np.ndarray]:
        """Of too many results: all those of the best trials, and those of a scatter of the others."""
        seen = self._observations
        y, trials, progress = seen.scores(self._objective, count), seen.trials[:count], seen.progress[:count]
        if count > _MOST_RESULTS:
            best = np.full(trials.max() + 1, np.inf)
            np.minimum.at(best, trials, y)
            leading, others = np.split(np.argsort(best[trials], kind="stable"), [_OF_THE_BEST])
            scatter = others[np.argsort(trials[others] * 0.618034 % 1, kind="stable")]
            taken = np.r_[leading, scatter[: _MOST_RESULTS - _OF_THE_BEST]]
            y, trials, progress = y[taken], trials[taken], progress[taken]
        return Inputs(seen.features[trials], progress, trials), y


class Fitted:
    """A posterior whose prior mean is what the earlier sweeps predict, as far as they are trusted."""

    def __init__(
        self,
        kernel: Kernel,
        inputs: Inputs,
        y: np.ndarray,
        hints: np.ndarray | None,
        weights: np.ndarray | None,
    ) -> None:
        self._weights = np.zeros(0) if weights is None else weights
        self.trials = np.unique(np.asarray(inputs.trials))
        inputs, prior = self._hinted(inputs, None if hints is None else hints[inputs.trials])
        self._posterior = Posterior(kernel, inputs, y - prior)

    def mean(
        self,
        x: np.ndarray,
        progress: float | np.ndarray = 1.0,
        trials: np.ndarray | None = None,
        hints: np.ndarray | None = None,
    ) -> np.ndarray:
        at, prior = self._hinted(Inputs(x, np.full(len(x), progress), trials), hints)
        return np.asarray(self._posterior.mean(at) + prior)

    def of_new(
        self, x: np.ndarray, progress: float = 1.0, hints: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation for new trials."""
        at, prior = self._hinted(Inputs(x, np.full(len(x), progress)), hints)
        mean, deviation = self._posterior.mean_and_deviation(at)
        return mean + prior, deviation

    def _hinted(self, inputs: Inputs, hints: np.ndarray | None) -> tuple[Inputs, np.ndarray | float]:
        if hints is None or not self._weights.any():
            return inputs, 0.0
        return inputs._replace(hints=_LEEWAY * hints[:, self._weights > 0]), hints @ self._weights
