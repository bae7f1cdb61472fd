"""Optuna's samplers, on a study that is rebuilt from the record and so never needs saving."""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState as OptunaState

from tune.record.state import SweepState, TrialState
from tune.space import Axis, Space

_SAMPLERS = {
    "tpe": optuna.samplers.TPESampler,
    "gp": optuna.samplers.GPSampler,
    "cmaes": optuna.samplers.CmaEsSampler,
}
_RANDOM_TRIALS = {"tpe": 10, "gp": 10, "cmaes": 1}


def distribution(axis: Axis) -> BaseDistribution:
    if axis.kind == "choice":
        return CategoricalDistribution(range(int(axis.high) + 1))
    if axis.kind == "int":
        return IntDistribution(int(axis.low), int(axis.high), log=axis.log)
    return FloatDistribution(axis.low, axis.high, log=axis.log)


@contextmanager
def quietly() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def new_study(space: Space) -> optuna.Study:
    with quietly():
        return optuna.create_study(
            study_name=space.name, direction="minimize" if space.mode == "min" else "maximize"
        )


class OptunaSampler:
    def __init__(self, space: Space) -> None:
        self._space, self._type = space, space.sampler.type
        self._study = new_study(space)
        self._random_trials = space.sampler.options.get("n_startup_trials", _RANDOM_TRIALS[self._type])
        # Our trials that the study knows but has no result for.
        self._open: dict[int, optuna.Trial] = {}
        self._admitted = 0
        self._suggested: dict[int, tuple[optuna.Trial, dict[str, Any]]] = {}
        self._scores: list[float] = []
        self._told = 0

    def suggest(self, state: SweepState, number: int) -> dict[str, Any] | None:
        with quietly():
            for trial in state.trials[self._admitted :]:
                self._tell_finished(state)
                self._admit(trial)
            self._admitted = len(state.trials)
            self._tell_finished(state)
            return self._ask(number)

    def _ask(self, number: int) -> dict[str, Any] | None:
        # Optuna's own first draws would ignore the weights of choices.
        if not self._scores or self._told < self._random_trials:
            return None
        seed = random.Random(f"{self._space.seed}/{number}").getrandbits(32)
        self._study.sampler = _SAMPLERS[self._type](seed=seed, **self._space.sampler.options)
        asked = self._study.ask()
        params = self._space.params.draw(lambda axis: _suggest(asked, axis))
        self._suggested[number] = asked, params
        return params

    def _admit(self, trial: TrialState) -> None:
        if self._type == "cmaes" and trial.origin == "sampled" and trial.number not in self._suggested:
            self._ask(trial.number)  # CMA-ES keeps its state in its trials, so a resume has to ask again
        asked, params = self._suggested.pop(trial.number, (None, None))
        if asked is not None and self._type == "cmaes" and params == trial.params:
            self._open[trial.number] = asked
            return
        if asked is not None:
            # The study gets the recorded parameters, just as it would after a resume.
            self._study.tell(asked, state=OptunaState.FAIL)
        if (position := self._space.params.locate(trial.params)) is not None:
            self._study.enqueue_trial({axis.key: _typed(axis, value) for axis, value in position.items()})
            self._open[trial.number] = self._study.ask({axis.key: distribution(axis) for axis in position})

    def _tell_finished(self, state: SweepState) -> None:
        finished = [state.trials[number] for number in self._open if state.trials[number].finished]
        for trial in sorted(finished, key=lambda trial: trial.score is None):
            if trial.score is not None:
                # Also for a stopped trial: GP and CMA-ES learn nothing from a pruned one.
                self._tell(trial, trial.score)
                self._scores.append(trial.score)
            elif self._type == "tpe":
                # Pruned with no curve ranks last, so TPE avoids what diverges or fails.
                self._tell(trial, None)
            elif self._scores:
                self._tell(trial, self._below_the_worst(state))

    def _tell(self, trial: TrialState, score: float | None) -> None:
        outcome = OptunaState.PRUNED if score is None else OptunaState.COMPLETE
        self._study.tell(self._open.pop(trial.number), score, outcome)
        self._told += 1

    def _below_the_worst(self, state: SweepState) -> float:
        best, worst = min(self._scores, key=state.rules.cost), max(self._scores, key=state.rules.cost)
        return worst + (worst - best) / 10


def _typed(axis: Axis, value: float) -> float:
    return value if axis.kind == "float" else int(value)


def _suggest(trial: optuna.Trial, axis: Axis) -> float:
    if axis.kind == "choice":
        return trial.suggest_categorical(axis.key, range(int(axis.high) + 1))
    if axis.kind == "int":
        return trial.suggest_int(axis.key, int(axis.low), int(axis.high), log=axis.log)
    return trial.suggest_float(axis.key, axis.low, axis.high, log=axis.log)
