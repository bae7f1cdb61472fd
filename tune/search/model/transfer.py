"""What earlier sweeps predict for this one, and how far its own results bear that out."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np

from tune.search.model.curves import CurveModel, Fitted, Observations, normal_scores
from tune.search.model.encoding import Encoding
from tune.search.model.gaussian_process import one_thread
from tune.space import SearchSpace
from tune.space.tree import has_lost_option
from tune.storage.history import EarlierSweep
from tune.storage.state import Result, SweepState

# Before there are results, a sweep is believed as if so many trials had agreed with it so well.
_PRIOR_TRIALS, _PRIOR_AGREEMENT = 8, 0.5
_WEIGHT_OF_ALL = 0.8
_STAGES = np.linspace(0, 1, 5)


class _Source:
    """One earlier sweep, in the terms of the present space."""

    def __init__(self, sweep: EarlierSweep, space: SearchSpace, encoding: Encoding) -> None:
        # A trial of an option that is no longer there says little about the others.
        trials = [trial for trial in sweep.trials if not has_lost_option(space.root, trial.params)]
        trials = [trial for trial in trials if not np.isnan(encoding.row(trial.params)).all()]
        self.observations = Observations(encoding)
        results = [Result(number, *result) for number, trial in enumerate(trials) for result in trial.points]
        self.observations.extend([trial.params for trial in trials], results)
        # They are stored from the best to the worst.
        self.best = [trial.params for trial in trials if trial.can_lead]
        self._anywhere = encoding.features(encoding.random(np.random.default_rng(0), 64))

    @cached_property
    def _fitted(self) -> Fitted:
        return CurveModel(self.observations).fitted()

    @cached_property
    def _levels(self) -> np.ndarray:
        return np.array([self._fitted.mean(self._anywhere, stage).mean() for stage in _STAGES])

    def at_the_end(self, features: np.ndarray) -> np.ndarray:
        """Normal scores, around 0 for a configuration drawn at random."""
        if not len(self.observations):
            return np.zeros(len(features))
        return np.asarray(self._fitted.mean(features) - self._levels[-1])

    def curve(self, features: np.ndarray) -> np.ndarray:
        """The same for one configuration, at each of `_STAGES`."""
        if not len(self.observations):
            return np.zeros(len(_STAGES))
        return np.asarray(self._fitted.mean(np.tile(features, (len(_STAGES), 1)), _STAGES) - self._levels)


class Transfer:
    """Follows a sweep's results, and weighs the earlier sweeps by them. It may have none of those."""

    def __init__(self, space: SearchSpace, objectives: int, earlier: Sequence[EarlierSweep] = ()) -> None:
        self.encoding = Encoding(space)
        self.observations = Observations(self.encoding, objectives)
        self._sources = [_Source(sweep, space, self.encoding) for sweep in earlier]
        # What each source predicts for each trial.
        self._curves = np.empty((0, len(self._sources), len(_STAGES)))

    def follow(self, state: SweepState) -> None:
        new = state.trials[len(self.observations.rows) :]
        self.observations.extend([trial.params for trial in new], state.results[len(self.observations) :])

    def best_params(self) -> Iterator[dict[str, Any]]:
        """The best trial of each source, then the second best, and so on."""
        for alike in zip_longest(*(source.best for source in self._sources)):
            yield from (params for params in alike if params is not None)

    def predict(self, features: np.ndarray) -> np.ndarray | None:
        """For the last epoch, with a column for each source."""
        return np.stack([s.at_the_end(features) for s in self._sources], axis=1) if self._sources else None

    def of_trials(self, progress: float = 1.0) -> np.ndarray | None:
        """The same for all of this sweep's trials, at any progress."""
        if not self._sources:
            return None
        if len(new := self.observations.features[len(self._curves) :]):
            # One by one, since the last digits of a batch depend on its size, and a resume must not differ.
            with one_thread():
                curves = [[source.curve(features) for source in self._sources] for features in new]
            self._curves = np.concatenate([self._curves, curves])
        return np.asarray(self._curves @ np.maximum(0, 1 - np.abs(_STAGES - progress) / _STAGES[1]))

    def correlations(self, among: Sequence[int] | None = None) -> np.ndarray:
        """For each source, how well it has predicted the order of all or some trials' first results."""
        seen = self.observations
        trials, first = np.unique(seen.trials, return_index=True)
        if among is not None:
            trials, first = (column[np.isin(trials, among)] for column in (trials, first))
        if len(trials) < 3 or not self._sources:
            return np.zeros(len(self._sources))
        actual = normal_scores(seen.scores()[first])
        predicted = np.asarray(self.of_trials(float(seen.progress[first].min())))[trials]
        return np.array([_correlation(actual, normal_scores(column)) for column in predicted.T])

    def weights(self) -> np.ndarray:
        """0 for a source that the results contradict. All are smaller if even the best agrees little."""
        count = len(np.unique(self.observations.trials))
        agreement = (count * self.correlations() + _PRIOR_TRIALS * _PRIOR_AGREEMENT) / (count + _PRIOR_TRIALS)
        trust = np.maximum(agreement, 0) * [len(source.observations) > 0 for source in self._sources]
        if not trust.any():
            return np.asarray(trust)
        return np.asarray(trust / trust.sum() * _WEIGHT_OF_ALL * min(1, trust.max() / _PRIOR_AGREEMENT))


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0
