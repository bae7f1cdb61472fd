"""Runs a Ray Tune `Searcher` as a sampler. It is told of the recorded trials, so a resume needs no pickle."""

import contextlib
import copy
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from ray import tune as ray_tune
from ray.tune.search import Searcher

from tune.config import SweepConfig
from tune.config.first_trials import nest
from tune.search.outcome import tune_result
from tune.search.samplers.base import NoMoreTrials, NotYet, Params, Sampler, first_trials
from tune.search.samplers.observations import Telling, result_of
from tune.search.sweep_view import SweepView
from tune.space import SearchSpace, flatten, identity, is_number
from tune.space.scales import LogNormal
from tune.space.tree import Choice, Distribution, Fixed, Range
from tune.space.values import same
from tune.storage.state import SweepState
from tune.storage.trials import TrialState


class TuneSpace:
    """A search space as Tune's domains, which have no branches: every branch's parameters are suggested."""

    def __init__(self, space: SearchSpace) -> None:
        self._space = space
        self._nodes = {node.axis: node for node in space.distributions}
        paths = Counter(axis.path for axis in self._nodes)
        # Its dotted path in `params`, unless branches share that or Tune cannot spell it.
        self._keys = {
            axis: axis.path
            if paths[axis.path] == 1 and "/" not in axis.path
            else f"{_spelt(axis.key)}_{index}"
            for index, axis in enumerate(self._nodes)
        }

    def domains(self) -> dict[str, Any]:
        return self._for_each(_domain)

    def point(self, params: Params) -> Params | None:
        """The suggestion that gives these parameters. None if they lie outside the space."""
        if (positions := self._space.locate(params)) is None:
            return None
        return self._for_each(lambda node: _value(node, positions.get(node.axis, node.axis.low)))

    def params(self, suggestion: Params) -> Params:
        """A suggestion that does not fit the domains is taken as parameters, with defaults for the rest."""
        flat = flatten(suggestion)
        try:
            return self._space.draw(lambda axis: _position(self._nodes[axis], flat[self._keys[axis]]))
        except LookupError:
            return self._space.complete(nest(suggestion, [self._space.root]))

    def _for_each(self, make: Callable[[Distribution], Any]) -> dict[str, Any]:
        return {key: make(self._nodes[axis]) for axis, key in self._keys.items()}


def _spelt(key: str) -> str:
    return re.sub(r"\W+", "_", key)


def _options(node: Choice) -> list[Any]:
    """The values of a choice between plain values, and else the numbers of its branches."""
    values = [option.value for option in node.options if isinstance(option, Fixed)]
    plain = len(values) == len(node.options) and all(isinstance(v, str | int | float | None) for v in values)
    return values if plain and len(set(values)) == len(values) else [*range(len(node.options))]


def _value(node: Distribution, position: float) -> Any:
    if isinstance(node, Choice):
        return _options(node)[int(position)]
    return node.draw(lambda axis: position)


def _domain(node: Distribution) -> Any:
    if isinstance(node, Choice):
        return ray_tune.choice(_options(node))
    assert isinstance(node, Range)
    low, high = _value(node, node.axis.low), _value(node, node.axis.high)
    log = low > 0 and (node.axis.log or isinstance(getattr(node.scale, "inner", node.scale), LogNormal))
    if isinstance(low, int):
        return (ray_tune.lograndint if log else ray_tune.randint)(low, high + 1)
    return (ray_tune.loguniform if log else ray_tune.uniform)(low, high)


def _position(node: Distribution, value: Any) -> float:
    value = value.item() if hasattr(value, "item") else value  # NumPy's numbers
    if isinstance(node, Choice):
        return [index for index, option in enumerate(_options(node)) if same(option, value)][0]  # noqa: RUF015
    assert isinstance(node, Range)
    low, high = _value(node, node.axis.low), _value(node, node.axis.high)
    margin = (high - low) * 1e-9
    if not (is_number(value) and low - margin <= value <= high + margin):
        raise LookupError(value)
    return node.axis.nearest(node.scale.position(value))


class TuneSampler(Sampler):
    """Keeps a Tune searcher in step with the record."""

    def __init__(
        self, config: SweepConfig, state: SweepState, make: Callable[..., Searcher], takes_points: bool
    ) -> None:
        """`make(**supplied)` builds the searcher. With `points_to_evaluate`, it suggests given trials."""
        self._space, self._metric = TuneSpace(config.params), config.metric
        given = [trial.params for trial in state.trials] + [params for params, _ in first_trials(config)]
        points = {identity(params): self._space.point(params) for params in given} if takes_points else {}
        self._points = {key for key, point in points.items() if point is not None}
        listed = [point for point in points.values() if point is not None]
        self._searcher = make(**{"points_to_evaluate": listed} if listed else {})
        self._searcher.set_search_properties(config.metric, config.mode, self._space.domains())
        self._ids = (f"{count:05d}" for count in itertools.count())
        # The latest suggestion, until it becomes a trial or is passed over.
        self._offered: tuple[str, Params] | None = None
        # For each trial whose end the searcher has not heard: its id there, and the epochs that it has heard.
        self._open: dict[int, tuple[str | None, int]] = {}
        self._admitted = 0
        self._telling = Telling(state.objective)
        self._catch_up(state)

    def candidates(self, sweep: SweepView) -> Iterator[Params]:
        self._catch_up(sweep.state)
        while True:
            suggestion = self._ask()
            if suggestion is None and any(trial.status == "running" for trial in sweep.trials):
                raise NotYet
            if suggestion is None:
                raise RuntimeError("suggest returned None, although no running trial could change that")
            if suggestion == Searcher.FINISHED or self._offered is None:
                raise NoMoreTrials
            yield self._offered[1]

    def on_trial_end(self, trial: TrialState, sweep: SweepView) -> None:
        self._catch_up(sweep.state)

    def _ask(self) -> Any:
        self._withdraw()
        trial_id = next(self._ids)
        suggestion = self._searcher.suggest(trial_id)
        if isinstance(suggestion, dict):
            self._offered = trial_id, self._space.params(copy.deepcopy(suggestion))
        return suggestion

    def _withdraw(self) -> None:
        if self._offered is not None:
            self._searcher.on_trial_complete(self._offered[0], error=True)
            self._offered = None

    def _catch_up(self, state: SweepState) -> None:
        for trial in state.trials[self._admitted :]:
            self._tell_results(state)
            self._open[trial.number] = self._id_for(trial), 0
        self._admitted = len(state.trials)
        self._tell_results(state)

    def _id_for(self, trial: TrialState) -> str | None:
        """Has the searcher suggest a recorded trial again. None if it suggests something else."""
        key = identity(trial.params)
        if self._offered is None and (key in self._points or trial.origin == "sampled"):
            self._ask()
        self._points.discard(key)
        if self._offered is None or not same(self._offered[1], trial.params):
            self._withdraw()
            return None
        trial_id, self._offered = self._offered[0], None
        return trial_id

    def _tell_results(self, state: SweepState) -> None:
        for number, (trial_id, told) in [*self._open.items()]:
            trial = state.trials[number]
            for epoch in range(told + 1, trial.epoch + 1):
                if trial_id and self._metric in trial.epochs[epoch - 1].values:
                    self._searcher.on_trial_result(trial_id, tune_result(trial, epoch))
            self._open[number] = trial_id, trial.epoch
            if trial.finished:
                del self._open[number]
                self._tell_end(trial, trial_id)

    def _tell_end(self, trial: TrialState, trial_id: str | None) -> None:
        self._telling.see(trial.point)
        is_error = trial.status in ("diverged", "failed") or not self._telling
        score = None if is_error else self._telling.scores(result_of(trial))[0]
        if trial_id and score is None:
            self._searcher.on_trial_complete(trial_id, error=True)
        elif trial_id:
            result = tune_result(trial) if trial.epochs else {}
            self._searcher.on_trial_complete(trial_id, result | {self._metric: score})
        elif score is not None and (point := self._space.point(trial.params)):
            with contextlib.suppress(NotImplementedError):
                self._searcher.add_evaluated_point(point, score)
