"""Replays recorded curves through a tuner, on four simulated workers whose epochs take equally long."""

import itertools
import random
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from benchmarks.search.curves import EPOCHS, load
from tune.config import SweepConfig
from tune.executors.simulated import SimulatedExecutor, controller_in_memory

WORKERS = 4
Cell = tuple[int, ...]
# The shares of a task's configurations, from the best to the worst, that each kind of defaults comes from.
DEFAULTS = {"tuned": (0.01, 0.04), "sensible": (0.02, 0.2), "bad": (0.8, 1.0)}


class Tuner(Protocol):
    def work(self, table: np.ndarray) -> Iterator[float]:
        """One worker. It yields once for each epoch, and reports that epoch's value when it is resumed."""


def final_scores(task: str) -> np.ndarray:
    """Each configuration's best value. One that diverges cannot win."""
    return np.nan_to_num(load(task).min(-1), nan=np.inf)


def goal(task: str) -> float:
    scores = np.sort(final_scores(task), axis=None)
    return float(scores[len(scores) // 100 - 1])


def draw_defaults(task: str, kind: str, seed: int) -> Cell:
    scores = final_scores(task)
    place = int(random.Random(f"{kind}/{seed}").uniform(*DEFAULTS[kind]) * scores.size)
    return tuple(map(int, np.unravel_index(np.argsort(scores, axis=None)[place], scores.shape)))


def replay(tuner: Tuner, task: str, most_epochs: int, enough: float = -np.inf) -> list[float]:
    """The best value so far after each epoch, until that is good enough or the epochs are used up."""
    workers, best = [tuner.work(load(task)) for _ in range(WORKERS)], [np.inf]
    for worker in itertools.islice(itertools.cycle(workers), most_epochs):
        best.append(float(np.fmin(best[-1], next(worker, np.nan))))
        if best[-1] <= enough:
            break
    return best[1:]


class Ours:
    """This project's controller, sampler and ASHA, with a record that stays in memory."""

    def __init__(self, shape: Cell, seed: int, defaults: Cell | None = None, **settings: Any) -> None:
        params: dict[str, Any] = {f"p{axis}": {"int": [0, size - 1]} for axis, size in enumerate(shape)}
        for written, default in zip(params.values(), defaults or (), strict=False):
            written["default"] = default
        fixed = {"trainable": "unused", "metric": "error", "mode": "min", "epochs": EPOCHS, "trials": 10**6}
        config = SweepConfig.from_data(fixed | {"seed": seed, "params": params} | settings)
        self._controller = controller_in_memory(config)

    def work(self, table: np.ndarray) -> Iterator[float]:
        executor = SimulatedExecutor(lambda job, epoch: float(table[*job.params.values(), epoch - 1]))
        return executor.worker(self._controller)
