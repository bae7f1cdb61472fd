"""Chooses the next trial's parameters: the defaults, the listed trials, then the sampler's, never twice."""

import json
import random
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from tune.record.events import Origin, Proposed
from tune.record.state import SweepState
from tune.search.samplers import make_sampler
from tune.space import Space

Params = dict[str, Any]

_REDRAWS = 50


def identity(params: Params) -> str:
    # As text, because to Python 1, 1.0 and True are equal.
    return json.dumps(params, sort_keys=True)


def first_trials(space: Space) -> list[tuple[Params, Origin]]:
    baseline: list[tuple[Params, Origin]] = []
    if space.params.has_defaults:
        baseline = [(space.params.defaults(), "defaults")]
    return [*baseline, *((params, "listed") for params in space.first_trials)]


def configurations(space: Space) -> int | None:
    """How many different trials there can be, if that is finite."""
    if space.params.size is None:
        return None
    outside = {identity(params) for params, _ in first_trials(space) if space.params.locate(params) is None}
    return space.params.size + len(outside)


def planned_trials(space: Space) -> int | None:
    return min((bound for bound in (space.trials, configurations(space)) if bound is not None), default=None)


class Proposer:
    def __init__(self, space: Space, state: SweepState) -> None:
        self._space, self._state = space, state
        self._sampler = make_sampler(space)
        self._first = first_trials(space)
        self._grid: Iterator[Params] = iter(()) if space.params.size is None else space.params.grid()
        self._seen: set[str] = set()
        self._counted = 0

    def propose(self) -> Proposed | None:
        """None when every configuration has been tried."""
        self._seen.update(identity(trial.params) for trial in self._state.trials[self._counted :])
        number = self._counted = len(self._state.trials)
        for params, origin in self._first:
            # Defaults that a resume brings are one more trial. The baseline stays the first.
            if identity(params) not in self._seen:
                return Proposed(number, params, "listed" if origin == "defaults" and number else origin)
        # The grid comes last: it is the grid sampler, and what random draws have left of a small space.
        for params in chain(self._draws(number), self._grid):
            if identity(params) not in self._seen:
                return Proposed(number, params, "sampled")
        return None

    def _draws(self, number: int) -> Iterator[Params]:
        if self._sampler is not None:
            yield from islice(self._sampler.suggest(self._state, number), _REDRAWS)
            rng = random.Random(f"{self._space.seed}/{number}")
            yield from islice(iter(lambda: self._space.params.sample(rng), None), _REDRAWS)
