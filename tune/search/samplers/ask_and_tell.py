"""Optuna's CMA-ES. It keeps its state in its trials, so a resume asks for each of them again."""

from typing import Any

import optuna

from tune.config import SweepConfig
from tune.search.samplers.optuna_history import below_the_worst, draw, located, new_study, quietly, seed_for
from tune.storage.state import SweepState, TrialState


class EvolutionSampler:
    def __init__(self, config: SweepConfig) -> None:
        self._config, self._study = config, new_study(config)
        self._random_trials = config.sampler.options.get("n_startup_trials", 1)
        # Our trials that the study knows but has no result for.
        self._open: dict[int, optuna.Trial] = {}
        self._admitted = 0
        self._suggested: dict[int, tuple[optuna.Trial, dict[str, Any]]] = {}
        self._scores: list[float] = []
        self._told = 0

    def suggest(self, state: SweepState, number: int) -> list[dict[str, Any]]:
        with quietly():
            for trial in state.trials[self._admitted :]:
                self._tell_results(state)
                self._admit(trial)
            self._admitted = len(state.trials)
            self._tell_results(state)
            params = self._ask(number)
        return [] if params is None else [params]

    def _ask(self, number: int) -> dict[str, Any] | None:
        if not self._scores or self._told < self._random_trials:
            return None
        seed, options = seed_for(self._config, number), self._config.sampler.options
        self._study.sampler = optuna.samplers.CmaEsSampler(seed=seed, **options)
        asked = self._study.ask()
        self._suggested[number] = asked, draw(self._config, asked)
        return self._suggested[number][1]

    def _admit(self, trial: TrialState) -> None:
        if trial.origin == "sampled" and trial.number not in self._suggested:
            self._ask(trial.number)
        asked, params = self._suggested.pop(trial.number, (None, None))
        if asked is not None and params == trial.params:
            self._open[trial.number] = asked
            return
        if asked is not None:
            # The study gets the recorded parameters, just as it would after a resume.
            self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
        if place := located(self._config, trial):
            self._study.enqueue_trial(place[0])
            self._open[trial.number] = self._study.ask(place[1])

    def _tell_results(self, state: SweepState) -> None:
        trials = (state.trials[number] for number in self._open)
        results = {
            trial.number: _first_result(trial) for trial in trials if trial.finished or trial.paused_at
        }
        for number, score in sorted(results.items(), key=lambda result: result[1] is None):
            if score is not None:
                self._scores.append(score)
            if self._scores:
                value = below_the_worst(self._scores, state) if score is None else score
                self._study.tell(self._open.pop(number), value)
                self._told += 1


def _first_result(trial: TrialState) -> float | None:
    """The score with which it first left its slot. A generation cannot wait for promotions."""
    return trial.running_score.rung_scores[trial.paused_at[0]] if trial.paused_at else trial.score
