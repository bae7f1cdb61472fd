"""Gives each rank its share of a loader."""

import math
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from tune.trial.distributed import DistContext
from tune.trial.seeds import derive, seeded

_LOADER_SETTINGS = (
    "num_workers",
    "collate_fn",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "generator",
    "prefetch_factor",
    "persistent_workers",
    "in_order",
)


@dataclass
class Share:
    """Every `dist_context.size`-th item. With `even`, a short last round is filled up from the start."""

    items: Iterable[Any]
    dist_context: DistContext
    even: bool

    def __iter__(self) -> Iterator[Any]:
        items, size = iter(self.items), self.dist_context.size
        first = turn = list(islice(items, size))
        while turn:
            if self.even:
                turn = [*turn, *islice(cycle(first), size - len(turn))]
            yield from turn[self.dist_context.rank : self.dist_context.rank + 1]
            turn = list(islice(items, size))

    def __len__(self) -> int:
        if not isinstance(self.items, Sized):
            raise TypeError(f"a {type(self.items).__name__} has no length")
        own = len(self.items) if self.even else len(self.items) - self.dist_context.rank
        return math.ceil(own / self.dist_context.size)


class CommonOrder:
    """A sampler's order, drawn alike on every rank although their own seeds differ."""

    def __init__(self, sampler: Any, seed: int, epoch: Callable[[], int]) -> None:
        self._sampler, self._seed, self._epoch = sampler, seed, epoch
        self._last_epoch, self._passes = 0, 0

    def __iter__(self) -> Iterator[Any]:
        epoch = self._epoch()
        self._passes = self._passes + 1 if epoch == self._last_epoch else 1
        self._last_epoch = epoch
        with seeded(derive(self._seed, "order", epoch, self._passes)):
            return iter(list(self._sampler))

    def __len__(self) -> int:
        return len(self._sampler)


def shard(
    loader: Iterable[Any], dist_context: DistContext, even: bool, seed: int, epoch: Callable[[], int]
) -> Any:
    if dist_context.size == 1:
        return loader
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        return Share(loader, dist_context, even)
    if isinstance(loader.sampler, DistributedSampler):
        raise ValueError("trial.shard: this loader has a DistributedSampler. Remove it; shard does its job")
    settings = {name: getattr(loader, name) for name in _LOADER_SETTINGS}
    if loader.batch_sampler is not None and loader.batch_size is None:
        batches = Share(CommonOrder(loader.batch_sampler, seed, epoch), dist_context, even)
        return DataLoader(loader.dataset, batch_sampler=batches, **settings)
    rows = Share(CommonOrder(loader.sampler, seed, epoch), dist_context, even)
    if loader.batch_size is None:
        return DataLoader(loader.dataset, batch_size=None, sampler=rows, **settings)
    return DataLoader(loader.dataset, loader.batch_size, sampler=rows, drop_last=loader.drop_last, **settings)
