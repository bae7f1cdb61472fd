"""CMA-ES and any other Optuna sampler, by ask and tell. A resume asks for each recorded trial again."""

from collections.abc import Callable, Iterable
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.samplers import BaseSampler

from tune.config import SweepConfig
from tune.scoring.objective import Point
from tune.search.samplers.base import Sampler
from tune.search.samplers.observations import Telling, is_usable, miss, result_of
from tune.search.samplers.optuna_history import (
    Place,
    allowed_near,
    distribution,
    draw,
    located,
    new_study,
    quietly,
    seed_for,
    suggest,
)
from tune.search.sweep_view import SweepView
from tune.storage.record import objective_of
from tune.storage.state import SweepState
from tune.storage.trials import TrialState


class AskAndTellSampler(Sampler):
    """Keeps an Optuna study in step with the record."""

    def __init__(
        self, config: SweepConfig, sampler_for: Callable[[int], BaseSampler], random_trials: int | None
    ) -> None:
        """Until `random_trials` have results, trials are drawn at random. With None, it is always asked."""
        self._config, self._study = config, new_study(config)
        self._sampler_for, self._random_trials = sampler_for, random_trials
        if random_trials is None:
            self._study.sampler = sampler_for(0)  # it hears of the first trials too
        # Our trials that the study knows but has no result for.
        self._open: dict[int, optuna.Trial] = {}
        self._admitted = 0
        self._suggested: dict[int, tuple[optuna.Trial, dict[str, Any]]] = {}
        self._telling = Telling(objective_of(config))
        self._usable: list[dict[str, Any]] = []
        self._told = 0

    def candidates(self, sweep: SweepView) -> Iterable[dict[str, Any]]:
        state, number = sweep.state, len(sweep.trials)
        with quietly():
            for trial in state.trials[self._admitted :]:
                self._tell_results(state)
                self._admit(trial)
            self._admitted = len(state.trials)
            self._tell_results(state)
            params = self._ask(number)
        return [] if params is None else allowed_near(self._config, params, number)

    def _draw(self, asked: optuna.Trial) -> dict[str, Any]:
        """As most of Optuna's samplers want it: a trial has the parameters of its own branches."""
        return draw(self._config, asked)

    def _locate(self, trial: TrialState) -> Place | None:
        return located(self._config, trial)

    def _ask(self, number: int) -> dict[str, Any] | None:
        if self._random_trials is not None and (not self._telling or self._told < self._random_trials):
            return None
        self._study.sampler = self._sampler_for(number)
        asked = self._study.ask()
        self._suggested[number] = asked, self._draw(asked)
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
            self._pass_over(asked, params)
        if place := self._locate(trial):
            self._study.enqueue_trial(place[0])
            self._open[trial.number] = self._study.ask(place[1])

    def _tell_results(self, state: SweepState) -> None:
        trials = (state.trials[number] for number in self._open)
        results = {
            trial.number: _first_result(trial) for trial in trials if trial.finished or trial.paused_at
        }
        for number, point in sorted(results.items(), key=lambda result: not is_usable(result[1])):
            self._telling.see(point)
            if is_usable(point):
                self._usable.append(self._open[number].params)
            if self._telling:
                self._tell(self._open.pop(number), point)
                self._told += 1

    def _pass_over(self, asked: optuna.Trial, params: dict[str, Any] | None) -> None:
        """A suggestion that breaks a rule counts as the worst, so that the sampler moves away from it."""
        if params is not None and self._telling and self._config.rules.broken_by(params):
            self._tell(asked, None)
        else:
            self._study.tell(asked, state=optuna.trial.TrialState.FAIL)

    def _tell(self, asked: optuna.Trial, point: Point | None) -> None:
        if self._config.constraints:  # for the samplers that have a use of their own for them
            asked.set_constraint("miss", miss(point))
        self._study.tell(asked, self._telling.scores(point, 0 if is_usable(point) else self._distance(asked)))

    def _distance(self, asked: optuna.Trial) -> float:
        """To the nearest trial with a result. Among equal penalties, a population would find no way out."""
        axes = [axis for axis in self._config.params.axes if axis.kind != "choice" and axis.low < axis.high]
        own = {axis: axis.quantile(asked.params[axis.key]) for axis in axes if axis.key in asked.params}
        gaps = (
            [abs(at - axis.quantile(other[axis.key])) for axis, at in own.items() if axis.key in other]
            for other in self._usable
        )
        return min(max(gap, default=0) for gap in gaps)


class CmaEsSampler(AskAndTellSampler):
    """CMA-ES models only numbers that every trial has. So each has those of all branches, and a number for
    each option, of which the largest wins."""

    def __init__(self, config: SweepConfig) -> None:
        options = config.sampler.options

        def sampler_for(number: int) -> BaseSampler:
            return optuna.samplers.CmaEsSampler(seed=seed_for(config, number), **options)

        super().__init__(config, sampler_for, options.get("n_startup_trials", 1))
        self._options = {
            axis: [f"{axis.key}#{index}" for index in range(int(axis.high) + 1)]
            for axis in config.params.axes
            if axis.kind == "choice"
        }

    def _draw(self, asked: optuna.Trial) -> dict[str, Any]:
        positions = {}
        for axis in self._config.params.axes:
            votes = [asked.suggest_float(key, 0, 1) for key in self._options.get(axis, ())]
            positions[axis] = votes.index(max(votes)) if votes else suggest(asked, axis)
        return self._config.params.draw(positions.__getitem__)

    def _locate(self, trial: TrialState) -> Place | None:
        if (place := super()._locate(trial)) is None:
            return None
        values, distributions = dict[str, float](), dict[str, BaseDistribution]()
        for axis in self._config.params.axes:
            at = place[0].get(axis.key, axis.at(0.5))
            for index, key in enumerate(self._options.get(axis, ())):
                values[key], distributions[key] = float(index == at), FloatDistribution(0, 1)
            if axis not in self._options:
                values[axis.key], distributions[axis.key] = at, distribution(axis)
        return values, distributions


def _first_result(trial: TrialState) -> Point | None:
    """The result with which it first left its slot. A generation cannot wait for promotions."""
    return trial.rung_points.get(trial.paused_at[0], trial.point) if trial.paused_at else result_of(trial)
