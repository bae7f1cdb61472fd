"""The sampler `gp`: it proposes what a model of the learning curves expects to end best."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
from scipy.special import ndtr

from tune.config import SweepConfig
from tune.search.early_results import early_results, final_point
from tune.search.model.curves import CurveModel, Fitted
from tune.search.model.finals import Finals
from tune.search.model.gaussian_process import one_thread
from tune.search.model.transfer import Transfer
from tune.search.samplers.base import Params, Sampler
from tune.search.samplers.prior import draw_from_prior
from tune.search.sweep_view import SweepView
from tune.storage.history import EarlierSweep

_RANDOM_TRIALS, _CENTRES, _NEARBY, _ANYWHERE, _DRAWS = 6, 5, 120, 60, 32
# One trial in so many is left to chance or to another sampler, since a model can be sure and wrong.
_ONE_IN, _ONE_IN_WITH_HISTORY = 3, 10
# The normal score that a trade-off is measured from.
_POOR = 2.5
# The least doubt about a first result, in normal scores.
_LUCK = 0.1
_FOR_THE_FIRST = 0.5
# The share of the trials that final scores alone propose, as a multiple of the checks' share of the epochs.
_BY_FINALS = 0.5
# What a trial is to improve on, as a quantile of those so far. The best makes it explore, a lower bar refine.
_BARS = (0.0, 0.1)


class CurveSampler(Sampler):
    """Ranks candidates by their expected improvement at the last epoch.

    Args:
        config: The sweep's.
        earlier: The sweeps that it learns from.
        other: Proposes half of the trials that the model leaves. The rest are drawn at random.
    """

    def __init__(
        self, config: SweepConfig, earlier: Sequence[EarlierSweep] = (), other: Sampler | None = None
    ) -> None:
        self._config, self._other, options = config, other, config.sampler.options
        self._random_trials = options.get("n_startup_trials", _RANDOM_TRIALS)
        self._with_prior, objectives = options.get("prior", True), 1 + len(config.other_objectives)
        self._transfer = Transfer(config.params, objectives, earlier)
        self._models = [CurveModel(self._transfer.observations, index) for index in range(objectives)]
        self._finals = Finals(self._transfer.encoding)

    def candidates(self, sweep: SweepView) -> Iterable[Params]:
        state, number, transfer = sweep.state, len(sweep.trials), self._transfer
        transfer.follow(state)
        seen, weights = transfer.observations, transfer.weights()
        has_history = weights.any()
        enough = 1 if has_history else max(1, self._random_trials)
        told = self._of_option(sweep, np.unique(seen.trials))
        if len(told) < enough or not (has_history or np.ptp(seen.scores())):
            return draw_from_prior(self._config, state, number) if self._with_prior else []
        rng = np.random.default_rng([self._config.seed, number, 1])
        doubt = early_results(state).share if self._config.checks_itself else 0.0
        if rng.random() < doubt * _BY_FINALS and (hopes := self._by_finals(sweep, rng)) is not None:
            return map(transfer.encoding.params, hopes)
        turn = len(self._of_option(sweep, np.arange(number)))
        if turn % (_ONE_IN_WITH_HISTORY if has_history else _ONE_IN) == 0:
            return self._other.candidates(sweep) if self._other and turn % 2 == 0 else []
        with one_thread():
            rows = self._ranked(sweep, weights, np.random.default_rng([self._config.seed, number]))
        return map(transfer.encoding.params, rows)

    def _of_option(self, sweep: SweepView, numbers: np.ndarray) -> np.ndarray:
        if sweep.option is None:
            return numbers
        return numbers[np.array([sweep.trials[number].option == sweep.option for number in numbers], bool)]

    def _rows(self, sweep: SweepView, centres: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Candidates near these, and anywhere."""
        encoding, compared = self._transfer.encoding, self._config.compared
        rows = np.vstack([encoding.around(centres, rng, _NEARBY), encoding.random(rng, _ANYWHERE)])
        return (
            rows
            if not compared or sweep.option is None
            else encoding.with_option(rows, compared.node, sweep.option)
        )

    def _by_finals(self, sweep: SweepView, rng: np.random.Generator) -> np.ndarray | None:
        """Candidates in the order in which the finished trials alone would put them."""
        state, encoding = sweep.state, self._transfer.encoding
        ends = [(final_point(t), t.number) for t in state.trained_out if t.option == sweep.option]
        if not (best := [number for _, number in sorted(end for end in ends if end[0])[:_CENTRES]]):
            return None
        rows = self._rows(sweep, self._transfer.observations.rows[best], rng)
        with one_thread():
            return rows[np.argsort(self._finals.of_features(state, encoding.features(rows)), kind="stable")]

    def _ranked(
        self, sweep: SweepView, weights: np.ndarray, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        transfer, encoding, seen = self._transfer, self._transfer.encoding, self._transfer.observations
        hints = transfer.of_trials()
        # Earlier sweeps speak of the first objective only.
        first = self._models[0].fitted(hints, weights)
        models: list[Fitted] = [first, *(model.fitted() for model in self._models[1:])]
        known = np.unique(np.concatenate([model.trials for model in models]))
        if sweep.option is not None:  # the model learns from all options, but each improves on its own best
            known = self._of_option(sweep, np.unique(seen.trials))
        hints = None if hints is None else hints[known]
        trade = _TradeOff(rng, len(models))
        reached = trade(np.array([model.mean(seen.features[known], 1.0, known, hints) for model in models]))
        centres = [*seen.rows[known[np.argsort(reached, kind="stable")[:_CENTRES]]]]
        centres += map(encoding.row, islice(transfer.best_params(), _CENTRES + 1 if weights.any() else 0))
        rows = self._rows(sweep, np.array(centres), rng)
        features = encoding.features(rows)
        hints = transfer.predict(features)
        predicted = np.array([model.of_new(features, 1.0, hints) for model in models])
        means, deviations = predicted.transpose(1, 0, 2)
        if len(models) == 1:
            gains = _expected_improvement(means[0], deviations[0], np.quantile(reached, rng.choice(_BARS)))
            # Else the scheduler gives slow starters their due.
            if not (weights.any() or self._config.checks_itself or self._config.compare):
                gains *= self._chance_to_pass(first, features)
        else:
            draws = means[..., None] + deviations[..., None] * rng.normal(size=(len(models), 1, _DRAWS))
            outcomes = trade(draws)
            # Where no draw gains anything, the best draw decides.
            gains = np.maximum(reached.min() - outcomes, 0).mean(1) - 1e-9 * outcomes.min(1)
        return iter(rows[np.argsort(-gains, kind="stable")])

    def _chance_to_pass(self, model: Fitted, features: np.ndarray) -> np.ndarray | float:
        """At the first rung. The model would return for ever to a region whose trials it never sees end."""
        seen = self._transfer.observations
        if (first := float(seen.progress.min())) == 1:
            return 1.0
        mean, deviation = model.of_new(features, first)
        median = np.median(seen.scores()[seen.progress == first])
        return np.asarray(ndtr((median - mean) / (deviation + _LUCK)))


class _TradeOff:
    """One cost for several objectives: a result's worst, along a random direction. Each trial has another."""

    def __init__(self, rng: np.random.Generator, objectives: int) -> None:
        self._direction = np.abs(rng.normal(size=objectives)) + 1e-3
        # The first objective picks the best trial, so a share of the trials aims at it alone.
        if objectives > 1 and rng.random() < _FOR_THE_FIRST:
            self._direction = self._direction[:1]

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """`scores` has an objective in each row."""
        if len(self._direction) == 1:
            return np.asarray(scores[0])
        return np.asarray(((scores.T - _POOR) / self._direction).T.max(0))


def _expected_improvement(mean: np.ndarray, deviation: np.ndarray, best: float) -> np.ndarray:
    lead = (best - mean) / deviation
    return np.asarray(deviation * (lead * ndtr(lead) + np.exp(-(lead**2) / 2) / np.sqrt(2 * np.pi)))
