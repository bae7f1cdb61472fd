"""Deals the training batches out into optimizer steps and epochs."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from torch.utils.data import RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from tune.errors import InputError
from tune.loop.state import Loop

_NO_BATCHES = "data.train gave no batch. Is it empty, or smaller than batch_size with drop_last?"


class Feed:
    def __init__(self, loop: Loop) -> None:
        loader = loop.data.for_training()
        self._loader = loop.trial.shard(loader)
        self._accumulate, self._fixed_steps = loop.settings.accumulate, loop.settings.steps_per_epoch
        self._stream: Iterator[Any] | None = None
        shuffles = RandomSampler | SubsetRandomSampler | WeightedRandomSampler
        if self._fixed_steps and not isinstance(getattr(loader, "sampler", None), shuffles):
            # Begun anew in each epoch, an ordered loader would only ever show its first batches.
            self._stream = _without_end(self._loader)
            deque(islice(self._stream, loop.step * self._accumulate), maxlen=0)

    @property
    def steps(self) -> int | None:
        """Optimizer steps in an epoch, unless the loader has no length."""
        try:
            return self._fixed_steps or math.ceil(len(self._loader) / self._accumulate)
        except TypeError:
            return None

    def epoch(self) -> Iterator[list[Any]]:
        """For each step, the batches whose gradients add up to it."""
        if self._fixed_steps:
            stream = self._stream or _without_end(self._loader)
            batches: Iterator[Any] = islice(stream, self._fixed_steps * self._accumulate)
        else:
            batches = _one_pass(self._loader)
        while group := list(islice(batches, self._accumulate)):
            yield group


def _one_pass(loader: Iterable[Any]) -> Iterator[Any]:
    empty = True
    for batch in loader:
        empty = False
        yield batch
    if empty:
        raise InputError(_NO_BATCHES)


def _without_end(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from _one_pass(loader)
