"""A model of the final scores alone, which early results cannot mislead."""

import math

import numpy as np

from tune.search.early_results import final_point
from tune.search.model.curves import normal_scores
from tune.search.model.encoding import Encoding
from tune.search.model.gaussian_process import Inputs, Kernel, Posterior, one_thread
from tune.storage.state import SweepState
from tune.storage.trials import TrialState

_LATEST, _OPTIMISM = 120, 3.0


class Finals:
    """Scores configurations by how well they could end. One that is unlike all finished trials could."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._features: dict[int, np.ndarray] = {}
        self._fitted_to: object = None
        self._posterior: Posterior | None = None
        self._hopes: dict[int, float] = {}

    def of_trial(self, state: SweepState, trial: TrialState) -> float:
        self._follow(state)
        if trial.number not in self._hopes:  # one by one, since a batch's last digits depend on its size
            self._hopes[trial.number] = float(self.of_features(state, self._of(trial)[None])[0])
        return self._hopes[trial.number]

    def of_features(self, state: SweepState, features: np.ndarray) -> np.ndarray:
        """The best normal score that each may reach. Lower is better."""
        self._follow(state)
        if self._posterior is None:
            return np.zeros(len(features))
        mean, deviation = self._posterior.mean_and_deviation(Inputs(features, np.zeros(len(features))))
        return np.asarray(mean - _OPTIMISM * deviation)

    def _follow(self, state: SweepState) -> None:
        going = [trial for trial in state.checks[-_LATEST:] if not (trial.finished or final_point(trial))]
        key = len(state.trained_out), [trial.number for trial in going]
        if key == self._fitted_to:
            return
        self._fitted_to, self._hopes, ended = key, {}, state.trained_out[-_LATEST:]
        points = [final_point(trial) for trial in ended]
        keys = np.array([(one.violation, one.costs[0]) if one else (math.inf, math.inf) for one in points])
        scores = normal_scores(*keys.T) if ended else np.zeros(0)
        with one_thread():
            self._posterior = self._fit(ended, scores)
            if going:  # these count as known, so that the next check is unlike them too
                expected = (
                    self._posterior.mean(self._inputs(going)) if self._posterior else np.zeros(len(going))
                )
                self._posterior = self._fit(ended + going, np.r_[scores, expected])

    def _fit(self, trials: list[TrialState], scores: np.ndarray) -> Posterior | None:
        if not trials:
            return None
        inputs = self._inputs(trials)
        lengths = np.full(inputs.x.shape[1], 0.35 * math.sqrt(self._encoding.dimensions))
        return Posterior(Kernel(lengths, shared=0.8, shared_length=1, own=0.2, own_length=1), inputs, scores)

    def _inputs(self, trials: list[TrialState]) -> Inputs:
        numbers = np.array([trial.number for trial in trials])
        return Inputs(np.array([*map(self._of, trials)]), np.zeros(len(trials)), numbers)

    def _of(self, trial: TrialState) -> np.ndarray:
        if trial.number not in self._features:
            self._features[trial.number] = self._encoding.features(self._encoding.row(trial.params)[None])[0]
        return self._features[trial.number]
