"""A Gaussian process over parameters and progress, with a term of its own for each trial.

Progress runs from 0 after the first epoch to 1 after the last, on a log scale.
"""

import math
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController

_NOISE = 0.005
_FIT_STEPS = 12


class Inputs(NamedTuple):
    """One row for each result, or for each prediction."""

    # The encoded parameters.
    x: np.ndarray
    progress: np.ndarray
    # The trials' numbers. None for trials that do not exist yet, which share no term with any.
    trials: np.ndarray | None = None
    # Other predictions of the same, one in each column, whose weights are to be learnt too.
    hints: np.ndarray | None = None


class Kernel(NamedTuple):
    """The hyperparameters. Each variance has a length along the progress, over which it is forgotten."""

    lengths: np.ndarray
    shared: float
    shared_length: float
    own: float
    own_length: float


def one_thread() -> AbstractContextManager[Any]:
    """The matrices are small, and the cores are the trials'."""
    limit: AbstractContextManager[Any] = _thread_pools().limit(limits=1, user_api="blas")
    return limit


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def fit(inputs: Inputs, y: np.ndarray, dimensions: float) -> Kernel:
    """The most probable hyperparameters. `dimensions` is how many parameters a trial has."""
    columns = inputs.x.shape[1]
    centre = np.log([0.35 * math.sqrt(dimensions)] * columns + [0.6, 1.2, 0.25, 1.5])
    width = np.array([0.7] * columns + [1.0, 0.7, 1.0, 0.8])
    apart = np.abs(inputs.progress[:, None] - inputs.progress)
    same = np.equal.outer(*[np.asarray(inputs.trials)] * 2)
    fixed = _trend(inputs) @ _trend(inputs).T + _NOISE * np.eye(len(y))

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        kernel = _unpack(logs)
        scaled, bend = inputs.x / kernel.lengths, (apart / kernel.shared_length) ** 2
        (near, slope), along = _matern(scaled, scaled), kernel.shared * np.exp(-bend / 2)
        shared, own = near * along, kernel.own * same * np.exp(-apart / kernel.own_length)
        factor = cholesky(shared + own + fixed, lower=True, check_finite=False)
        inverse = cho_solve((factor, True), np.eye(len(y)), check_finite=False)
        weights = inverse @ y
        pull = (inverse - np.outer(weights, weights)) / 2
        by_length = pull * slope * along
        gradient = np.r_[
            2 * (by_length.sum(1) @ scaled**2 - (by_length @ scaled * scaled).sum(0)),
            [(pull * part).sum() for part in (shared, shared * bend, own, own * apart / kernel.own_length)],
        ]
        off = (logs - centre) / width
        return y @ weights / 2 + np.log(np.diag(factor)).sum() + off @ off / 2, gradient + off / width

    bounds = [*zip(centre - 4, centre + 3, strict=True)]
    return _unpack(minimize(loss, centre, jac=True, bounds=bounds, options={"maxfun": _FIT_STEPS}).x)


class Posterior:
    """What the process predicts, given some results."""

    def __init__(self, kernel: Kernel, inputs: Inputs, y: np.ndarray) -> None:
        self._kernel, self._inputs = kernel, inputs
        covariance = self._covariance(inputs) + _NOISE * np.eye(len(y))
        self._factor = cholesky(covariance, lower=True, check_finite=False)
        self._weights = cho_solve((self._factor, True), y, check_finite=False)

    def mean(self, at: Inputs) -> np.ndarray:
        return np.asarray(self._covariance(at) @ self._weights)

    def mean_and_deviation(self, at: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """For new trials. It leaves out their own terms, which no choice of parameters can steer."""
        covariance = self._covariance(at)
        explained = solve_triangular(self._factor, covariance.T, lower=True, check_finite=False)
        variance = self._kernel.shared + (_trend(at) ** 2).sum(1) - (explained**2).sum(0)
        return covariance @ self._weights, np.sqrt(np.maximum(variance, 1e-6))

    def _covariance(self, at: Inputs) -> np.ndarray:
        kernel, known = self._kernel, self._inputs
        steps, step_of = np.unique(at.progress, return_inverse=True)  # few, which saves most of the work
        apart = np.abs(steps[:, None] - known.progress)
        along = kernel.shared * np.exp(-((apart / kernel.shared_length) ** 2) / 2)
        near, _ = _matern(at.x / kernel.lengths, known.x / kernel.lengths)
        covariance = near * along[step_of] + _trend(at) @ _trend(known).T
        if at.trials is not None:
            own = kernel.own * np.exp(-apart / kernel.own_length)
            covariance += np.equal.outer(at.trials, np.asarray(known.trials)) * own[step_of]
        return np.asarray(covariance)


def _unpack(logs: np.ndarray) -> Kernel:
    return Kernel(np.exp(logs[:-4]), *np.exp(logs[-4:]).tolist())


def _trend(inputs: Inputs) -> np.ndarray:
    """The linear part: a parabola in the progress, and the hints."""
    progress = inputs.progress[:, None]
    parabola = 1.5 * np.hstack([np.ones_like(progress), progress, progress**2 / 2])
    return parabola if inputs.hints is None else np.hstack([parabola, inputs.hints])


def _matern(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Matérn 5/2 correlations, and -2 times their derivatives by the squared distance."""
    squares = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T
    distance = np.sqrt(5 * np.maximum(squares, 0))
    decay = np.exp(-distance)
    return (1 + distance + distance**2 / 3) * decay, (1 + distance) * decay * 5 / 3
