"""A sweep as an Optuna study for people: with the user's names and values, not the sampler's indices."""

import json
from collections import defaultdict
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState as OptunaState

from tune.config import SweepConfig
from tune.search.samplers.optuna_history import new_study
from tune.storage.state import SweepState
from tune.storage.trials import TrialState


def as_study(config: SweepConfig, state: SweepState) -> optuna.Study:
    searched = [
        {path: _choosable(value) for path, value in config.params.searched(trial.params).items()}
        for trial in state.trials
    ]
    seen = defaultdict(list)
    for settings in searched:
        for path, value in settings.items():
            seen[path].append(value)
    distributions = {path: _distribution(config, path, values) for path, values in seen.items()}
    study = new_study(config)
    for trial, settings in zip(state.trials, searched, strict=True):
        outcome = _outcome(trial)
        study.add_trial(
            optuna.trial.create_trial(
                state=outcome,
                values=[*trial.scores.values()] if outcome is OptunaState.PRUNED else None,
                params=settings,
                distributions={path: distributions[path] for path in settings},
                intermediate_values={
                    e.epoch: e.values[config.metric] for e in trial.epochs if config.metric in e.values
                },
                user_attrs={"status": trial.status},
            )
        )
    # Of tied trials, Optuna names the one that was completed first.
    for trial in state.leaders(len(state.trials)):
        study.tell(trial.number, [*trial.scores.values()])
    return study


def _outcome(trial: TrialState) -> OptunaState:
    """Each trial that can win, stopped or not, is yet to be completed, so that Optuna names the same best."""
    if trial.can_win:
        return OptunaState.RUNNING
    is_scored = trial.score is not None and len(trial.scores) == len(trial.objective.modes)
    return OptunaState.PRUNED if is_scored else OptunaState.FAIL


def _choosable(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value


def _distribution(config: SweepConfig, path: str, values: list[Any]) -> BaseDistribution:
    axes = [axis for axis in config.params.axes if axis.path == path and axis.kind != "choice"]
    if not axes or any(type(value) not in (int, float) for value in values):
        return CategoricalDistribution(list(dict.fromkeys(values)))
    low, high = min(values), max(values)
    log = low > 0 and all(axis.log for axis in axes)
    if all(type(value) is int for value in values):
        return IntDistribution(low, high, log=log)
    return FloatDistribution(low, high, log=log)
