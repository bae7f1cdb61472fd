"""Gives each rank its share of a loader."""

import math
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset

from tune.compat.torch import replace_batch_sampler
from tune.distributed.context import DistContext
from tune.trial.seeds import derive, seeded

_OF_WORKERS = ("num_workers", "timeout", "worker_init_fn", "multiprocessing_context", "persistent_workers")
_LOADER_SETTINGS = (*_OF_WORKERS, "prefetch_factor", "in_order", "collate_fn", "pin_memory", "generator")
_UNEQUAL_STEPS = (
    "trial.shard: a sharded model needs every worker in every step, but with even=False these batches do not "
    "divide among the workers. Give it a DataLoader with a batch_size above 1, or let each worker score all"
)


@dataclass
class Share:
    """Every `dist_context.size`-th item. With `even`, a short last round is filled up from the start.

    Without it, a short round is an error while `in_step` says that each batch needs every rank.
    """

    items: Iterable[Any]
    dist_context: DistContext
    even: bool
    in_step: Callable[[], bool] = bool

    def __iter__(self) -> Iterator[Any]:
        items, size = iter(self.items), self.dist_context.size
        first = turn = list(islice(items, size))
        while turn:
            if self.even:
                turn = [*turn, *islice(cycle(first), size - len(turn))]
            elif len(turn) < size and self.in_step():
                raise ValueError(_UNEQUAL_STEPS)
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


class EqualSteps(BatchSampler):
    """Gives every rank as many batches while `in_step` says so, and still each row to one of them.

    Shares differ by one row at most, so only a last batch of one row can be one too many.
    """

    def __init__(self, rows: Share, batch_size: int, drop_last: bool, in_step: Callable[[], bool]) -> None:
        super().__init__(rows, batch_size, drop_last)
        self._rows, self._in_step = rows, in_step

    def __iter__(self) -> Iterator[list[Any]]:
        if not self._in_step():
            yield from super().__iter__()
            return
        rows, steps, size = list(self._rows), len(self), self.batch_size
        yield from (rows[step * size : (step + 1) * size] for step in range(steps - 1))
        if steps:
            yield rows[(steps - 1) * size : steps * size if self.drop_last else None]

    def __len__(self) -> int:
        if not self._in_step():
            return super().__len__()
        fewest, left = divmod(len(self._rows.items), self._rows.dist_context.size)  # type: ignore[arg-type]
        if left and not self.drop_last and (not fewest or self.batch_size == 1):
            raise ValueError(_UNEQUAL_STEPS)
        return fewest // self.batch_size if self.drop_last else math.ceil(fewest / self.batch_size)


def shard(
    loader: Iterable[Any],
    dist_context: DistContext,
    even: bool,
    seed: int,
    epoch: Callable[[], int],
    in_step: Callable[[], bool],
) -> Any:
    if dist_context.size == 1:
        return loader
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        return Share(loader, dist_context, even, in_step)
    if isinstance(loader.sampler, DistributedSampler):
        raise ValueError("trial.shard: this loader has a DistributedSampler. Remove it; shard does its job")
    settings = {name: getattr(loader, name) for name in _LOADER_SETTINGS}
    if loader.batch_sampler is not None and loader.batch_size is None:
        batches = Share(CommonOrder(loader.batch_sampler, seed, epoch), dist_context, even, in_step)
        return DataLoader(loader.dataset, batch_sampler=batches, **settings)
    order = CommonOrder(loader.sampler, seed, epoch)
    if loader.batch_size is None:
        return DataLoader(
            loader.dataset, batch_size=None, sampler=Share(order, dist_context, even, in_step), **settings
        )
    rows = Share(order, dist_context, even)
    settings["drop_last"] = loader.drop_last
    result = DataLoader(loader.dataset, loader.batch_size, sampler=rows, **settings)
    if not even:
        replace_batch_sampler(result, EqualSteps(rows, loader.batch_size, loader.drop_last, in_step))
    return result
