"""Replays a table through a tuner, on four simulated workers."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from benchmarks.tables import WORKERS, Rows, Task
from tune.backends.simulated import SimulatedBackend, controller_in_memory
from tune.protocol.job import Job
from tune.storage.history import EarlierSweep, summarise

# In average full trainings: the budgets at which a run's result is noted.
BUDGETS = np.geomspace(0.5, 40, 100)


class Epoch(NamedTuple):
    """An epoch that a worker is about to train."""

    row: int
    number: int
    # Its cost, in epochs of this row.
    effort: float = 1.0


class Tuner(Protocol):
    def work(self, rows: Rows) -> Iterator[Epoch | None]:
        """One worker. When it is resumed, the epoch that it has yielded is over. None means idle."""


def replay(
    tuner: Tuner, task: Task, budget: float, wants_more: Callable[[float], bool] = lambda spent: False
) -> np.ndarray:
    """At each of `BUDGETS`, the logarithm of the place that the best score so far has among the table's rows.

    The run ends at `budget`, or once it has found the best row, unless it `wants_more` at what it has spent.
    A peer's run also ends when it has drawn every row. Ours goes on with its promotions.
    """
    costs = task.arrays["curves"] * (1 if task.meta["mode"] == "min" else -1)
    finals = np.sort(np.nan_to_num(costs, nan=np.inf).min(axis=1))
    prices = task.arrays.get("seconds", task.arrays.get("cost", np.ones(len(costs))))
    prices, rows = prices / prices.mean() / task.epochs, Rows(task)
    workers = [tuner.work(rows) for _ in range(WORKERS)]
    running: list[tuple[float, int, Epoch]] = []

    def fill(now: float, first: int = 0) -> None:
        for worker in sorted(
            {*range(WORKERS)} - {one for _, one, _ in running}, key=lambda one: one != first
        ):
            if epoch := next(workers[worker], None):
                heapq.heappush(running, (now + prices[epoch.row] * epoch.effort, worker, epoch))

    fill(0.0)
    spent, best, moments, places = 0.0, np.inf, [0.0], [len(finals)]
    while running and spent < budget and (wants_more(spent) or places[-1] > 1):
        if rows.used_up and not isinstance(tuner, Ours):
            break
        now, worker, epoch = heapq.heappop(running)
        spent += prices[epoch.row] * epoch.effort
        if (cost := costs[epoch.row, epoch.number - 1]) < best:
            best = cost
            moments.append(spent)
            places.append(1 + int(np.searchsorted(finals, best)))
        fill(now, worker)
    return np.log(np.array(places)[np.searchsorted(moments, BUDGETS, side="right") - 1])


class Ours:
    """This project's controller, sampler and scheduler, with a record that stays in memory.

    `set_up` is what a promotion costs, in epochs. With `from_start` it also costs the epochs before it.
    """

    def __init__(
        self,
        task: Task,
        seed: int,
        earlier: Sequence[EarlierSweep] = (),
        set_up: float = 0.0,
        from_start: bool = False,
        **settings: Any,
    ) -> None:
        self._task, self._set_up, self._from_start = task, set_up, from_start
        self._controller = controller_in_memory(
            task.space(trials=len(task.positions), seed=seed, **settings), earlier=earlier
        )

    def work(self, rows: Rows) -> Iterator[Epoch | None]:
        latest = Epoch(0, 0)

        def curve(job: Job, epoch: int) -> float:
            nonlocal latest
            is_promoted = epoch > 1 and epoch == job.epochs.recorded_epochs + 1
            price = self._set_up + job.epochs.recorded_epochs * self._from_start
            latest = Epoch(rows.of(job.trial.number, job.trial.params), epoch, 1 + price * is_promoted)
            return float(self._task.arrays["curves"][latest.row, epoch - 1])

        while True:
            for _ in SimulatedBackend(curve).worker(self._controller):
                yield latest
            yield None

    def as_history(self) -> EarlierSweep:
        return summarise(self._controller.record.state, self._task.name, self._task.name)


def reversed_scores(sweep: EarlierSweep) -> EarlierSweep:
    """As if that sweep had looked for the other end of its metric."""
    worst = max(rank for trial in sweep.trials for _, rank in trial.results)
    trials = [
        trial.model_copy(update={"results": [(progress, worst - rank) for progress, rank in trial.results]})
        for trial in sweep.trials
    ]
    return sweep.model_copy(update={"trials": sorted(trials, key=lambda trial: trial.results[-1][1])})
