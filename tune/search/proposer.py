"""Chooses the next trial's parameters: the defaults, listed and learnt ones, then the sampler's."""

import contextlib
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice
from typing import TYPE_CHECKING

from tune.config import SweepConfig
from tune.search.effects import pairs_for
from tune.search.samplers.base import NoMoreTrials, Params, Sampler, first_trials
from tune.search.sweep_view import SweepView
from tune.space import identity
from tune.storage.events import Proposed
from tune.storage.record import Record
from tune.storage.state import SweepState

if TYPE_CHECKING:
    from tune.search.model.transfer import Transfer

_REDRAWS = 50
# How many of a sampler's suggestions in a row may break a rule, before the trial is drawn at random.
_REFUSALS = 200
_MOST_LEARNT = 6


def configurations(config: SweepConfig) -> int | None:
    """How many different trials there can be, if that is finite."""
    if config.rules.size is None:
        return None
    outside = {identity(params) for params, _ in first_trials(config) if config.params.locate(params) is None}
    return config.rules.size + len(outside)


def planned_trials(config: SweepConfig) -> int | None:
    bounds = [bound for bound in (config.trials, configurations(config)) if bound is not None]
    return min(bounds, default=None)


def total_trials(record: Record) -> int | None:
    """The planned ones, and those added by hand."""
    planned = planned_trials(record.config)
    return None if planned is None else planned + len(record.state.steering.added)


class Proposer:
    """Proposes the next configuration that has not been tried."""

    def __init__(
        self, config: SweepConfig, state: SweepState, sampler: Sampler | None, learnt: Sequence[Params] = ()
    ) -> None:
        self._config, self._state = config, state
        self._sampler = sampler
        self._first = first_trials(config)
        self._first += [(params, "learnt") for params in learnt]
        self._compared = config.compared
        # For each option that has configurations left. Without `compare` there is one, None.
        options = self._compared.options if self._compared else [None]
        self._grids = {option: self._grid_of(option) for option in options}
        self._seen: set[str] = set()
        self._counted = 0
        self._pairs: list[Params] | None = None

    def propose(self) -> Proposed | None:
        """None when every configuration has been tried."""
        self._seen.update(identity(trial.params) for trial in self._state.trials[self._counted :])
        number = self._counted = len(self._state.trials)
        for params, origin in self._first:
            # Defaults that a resume brings are one more trial. The baseline stays the first.
            if identity(params) not in self._seen:
                return Proposed(number, params, "listed" if origin == "defaults" and number else origin)
        if number and self._pairs is None:
            self._pairs = pairs_for(self._config, self._state.trials[0].params)
        for params in self._pairs or ():
            if identity(params) not in self._seen:
                return Proposed(number, params, "paired")
        # The grid comes last: it is the grid sampler, and what random draws have left of a small space.
        had = (
            Counter(t.option for t in self._state.trials if t.origin != "retry")
            if self._compared
            else Counter()
        )
        with contextlib.suppress(NoMoreTrials):
            for option in sorted(self._grids, key=had.__getitem__):
                for params in chain(self._draws(number, option), self._grids[option]):
                    if identity(params) not in self._seen:
                        return Proposed(number, params, "sampled")
                del self._grids[option]
        return None

    def _draws(self, number: int, option: int | None) -> Iterator[Params]:
        if self._sampler is None:
            return
        rules, rng = self._config.rules, random.Random(f"{self._config.seed}/{number}")
        candidates = self._sampler.candidates(SweepView(self._state, option=option))
        yield from islice(
            rules.among((self._with(option, one, rng) for one in candidates), _REFUSALS), _REDRAWS
        )
        if option is None:
            yield from islice(rules.draws(rng), _REDRAWS)
        else:
            yield from islice(rules.among(self._with(option, {}, rng) for _ in count()), _REDRAWS)

    def _with(self, option: int | None, params: Params, rng: random.Random) -> Params:
        """These parameters, with that option. What they lack for it is drawn at random."""
        if not self._compared or option is None or (params and self._compared.option_of(params) == option):
            return params
        places = (self._config.params.locate(params) or {}) | {self._compared.node.axis: option}
        return self._config.params.draw(
            lambda axis: places[axis] if axis in places else axis.at(rng.random())
        )

    def _grid_of(self, option: int | None) -> Iterator[Params]:
        compared = self._compared
        return (one for one in self._config.rules.grid() if not compared or compared.option_of(one) == option)


def transfer_of(record: Record) -> "Transfer":
    from tune.search.model.transfer import Transfer

    return Transfer(record.config.params, len(record.state.objective.modes), record.history.sweeps)


def learnt_trials(record: Record) -> list[Params]:
    """The best trials of the earlier sweeps, moved into this space. They take at most half of `trials`."""
    config, found = record.launched_config, list[Params]()
    if not record.history.sweeps:
        return found
    most = min(_MOST_LEARNT, ((config.trials or 2 * _MOST_LEARNT) + 1) // 2)
    best = islice(transfer_of(record).best_params(), 20 * most)
    for params in config.rules.among(map(config.params.nearest, best)):
        if params not in found and len(found) < most:
            found.append(params)
    return found
