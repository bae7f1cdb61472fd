"""Optuna's TPE sampler, on a study that is a view of the record and so never needs saving."""

import random
import warnings
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial
from optuna.trial import TrialState as OptunaState

from tune.config import SweepConfig
from tune.search.samplers.base import Sampler
from tune.search.samplers.observations import Telling, is_usable, result_of
from tune.search.samplers.prior import draw_from_prior
from tune.search.sweep_view import SweepView
from tune.space import Axis
from tune.storage.state import SweepState
from tune.storage.trials import TrialState

Place = tuple[dict[str, float], dict[str, BaseDistribution]]

_RANDOM_TRIALS, _BEST, _LATEST = 10, 30, 150


def distribution(axis: Axis) -> BaseDistribution:
    if axis.kind == "choice":
        return CategoricalDistribution(range(int(axis.high) + 1))
    if axis.kind == "int":
        return IntDistribution(int(axis.low), int(axis.high), log=axis.log)
    return FloatDistribution(axis.low, axis.high, log=axis.log)


def located(config: SweepConfig, trial: TrialState) -> Place | None:
    """A trial's parameters as Optuna knows them. None if it lies outside the space."""
    if (position := config.params.locate(trial.params)) is None:
        return None
    values = {axis.key: value if axis.kind == "float" else int(value) for axis, value in position.items()}
    return values, {axis.key: distribution(axis) for axis in position}


def suggest(asked: optuna.Trial, axis: Axis) -> float:
    if axis.kind == "choice":
        return asked.suggest_categorical(axis.key, range(int(axis.high) + 1))
    if axis.kind == "int":
        return asked.suggest_int(axis.key, int(axis.low), int(axis.high), log=axis.log)
    return asked.suggest_float(axis.key, axis.low, axis.high, log=axis.log)


def draw(config: SweepConfig, asked: optuna.Trial) -> dict[str, Any]:
    return config.params.draw(lambda axis: suggest(asked, axis))


def seed_for(config: SweepConfig, number: int) -> int:
    return random.Random(f"{config.seed}/{number}").getrandbits(32)


def allowed_near(config: SweepConfig, params: dict[str, Any], number: int) -> Iterator[dict[str, Any]]:
    """Asking again would cost a model's fit each time, and may well give the same."""
    return config.rules.near(params, random.Random(f"near/{config.seed}/{number}"))


@contextmanager
def quietly() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def new_study(config: SweepConfig, **parts: Any) -> optuna.Study:
    modes = [config.mode, *config.other_objectives.values()]
    parts["directions"] = [f"{mode}imize" for mode in modes]
    with quietly():
        return optuna.create_study(study_name=config.name, **parts)


class _WithHistory(optuna.storages.InMemoryStorage):
    """A study can be told a trial's score only once, but a promoted trial's goes on improving."""

    def __init__(self, history: list[FrozenTrial]) -> None:
        super().__init__()
        self._history = history

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[OptunaState] | None = None
    ) -> list[FrozenTrial]:
        history = [trial for trial in self._history if states is None or trial.state in states]
        return super().get_all_trials(study_id, deepcopy, states) + history


class TpeSampler(Sampler):
    """Fits a new TPE sampler to the scores so far, for each suggestion."""

    def __init__(self, config: SweepConfig) -> None:
        self._config = config
        self._options: dict[str, Any] = {"n_startup_trials": _RANDOM_TRIALS} | config.sampler.options
        self._with_prior = self._options.pop("prior", True)
        self._known: dict[int, FrozenTrial | None] = {}

    def candidates(self, sweep: SweepView) -> Iterable[dict[str, Any]]:
        state, number = sweep.state, len(sweep.trials)
        history = self._history(state)
        if sweep.option is not None:  # or its good trials would all be those of the leading option
            history = [one for one in history if state.trials[one.number - 1].option == sweep.option]
        told = [trial for trial in history if trial.state.is_finished()]
        # Optuna's own first draws would ignore the weights of choices.
        if len(told) < self._options["n_startup_trials"] or all(trial.values is None for trial in told):
            return draw_from_prior(self._config, state, number) if self._with_prior else []
        with quietly():
            sampler: optuna.samplers.BaseSampler
            sampler = optuna.samplers.TPESampler(seed=seed_for(self._config, number), **self._options)
            if (compared := self._config.compared) and sweep.option is not None:
                sampler = optuna.samplers.PartialFixedSampler({compared.node.axis.key: sweep.option}, sampler)
            study = new_study(self._config, storage=_WithHistory(history), sampler=sampler)
            return allowed_near(self._config, draw(self._config, study.ask()), number)

    def _history(self, state: SweepState) -> list[FrozenTrial]:
        """The best trials and the latest ones, so that the cost of a suggestion has a bound."""
        latest = state.trials[-max(_LATEST, 2 * self._options["n_startup_trials"]) :]
        best = [trial.number for trial in state.leaders(_BEST)] + [*state.finished_front][-_BEST:]
        trials = [state.trials[number] for number in sorted({*best, *(trial.number for trial in latest)})]
        self._known |= {t.number: self._freeze(t) for t in trials if t.number not in self._known}
        pairs = [(trial, frozen) for trial in trials if (frozen := self._known[trial.number])]
        objective = state.objective
        telling = Telling(objective, (trial.point for trial, _ in pairs))
        for trial, frozen in pairs:
            if trial.finished and trial.point is None and not (objective.others or objective.constraints):
                # Pruned with no curve ranks last, so TPE avoids what diverges, fails or is rejected.
                frozen.state, frozen.values = OptunaState.PRUNED, None
            elif is_usable(trial.point) or (trial.finished and telling):
                # Also for a trial that was stopped or waits.
                frozen.state, frozen.values = OptunaState.COMPLETE, telling.scores(result_of(trial))
        return [frozen for _, frozen in pairs]

    def _freeze(self, trial: TrialState) -> FrozenTrial | None:
        if (place := located(self._config, trial)) is None:
            return None
        frozen = optuna.trial.create_trial(state=OptunaState.RUNNING, params=place[0], distributions=place[1])
        frozen.number = trial.number + 1  # the trial that is asked for has number 0
        return frozen
