"""Public tables of learning curves, and the rule by which a proposal trains one of their rows.

A source is a folder with a `meta.json`, and an `.npz` for each of its tasks. `docs/speed.md` has the format.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tune.config import SweepConfig

WORKERS = 4
_RESAMPLES = 2000


@dataclass(frozen=True)
class Task:
    """One table: its rows are configurations, each with its curve."""

    folder: Path
    name: str

    @property
    def source(self) -> str:
        return self.folder.name

    @cached_property
    def meta(self) -> dict[str, Any]:
        return dict(_meta(self.folder)["tasks"][self.name])

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return _arrays(self.folder / f"{self.name}.npz")

    @property
    def epochs(self) -> int:
        return int(self.arrays["curves"].shape[1])

    @property
    def names(self) -> list[str]:
        return [param["name"] for param in self.meta["params"]]

    @cached_property
    def positions(self) -> np.ndarray:
        """Each row's parameters from 0 to 1, on their own scales. An inactive one lies in the middle."""
        columns = []
        for param, values in zip(self.meta["params"], self.arrays["configs"].T, strict=True):
            scale = np.log if param["log"] else np.asarray
            low, high = scale(param["low"]), scale(param["high"])
            columns.append((scale(values) - low) / (high - low))
        return np.nan_to_num(np.stack(columns, axis=1), nan=0.5)

    def space(self, **settings: Any) -> SweepConfig:
        params = {name: {"uniform": [0, 1]} for name in self.names}
        goal = {} if "objectives" in settings else {"metric": "score", "mode": self.meta["mode"]}
        return SweepConfig.from_data(
            {"trainable": "unused", "epochs": self.epochs, "params": params} | goal | settings
        )


class Rows:
    """One run's use of a table. A new trial trains the nearest row that the run has not used."""

    def __init__(self, task: Task) -> None:
        self._task, self._used = task, np.zeros(len(task.positions), bool)
        self.taken: dict[int, int] = {}

    @property
    def used_up(self) -> bool:
        return len(self.taken) >= len(self._used)

    def of(self, number: int, params: dict[str, float]) -> int:
        if number not in self.taken:
            wanted = np.array([params[name] for name in self._task.names])
            distances = ((self._task.positions - wanted) ** 2).sum(axis=1)
            self.taken[number] = int(np.where(self._used, np.inf, distances).argmin())
            self._used[self.taken[number]] = True
        return self.taken[number]


def tasks_in(folder: Path) -> list[Task]:
    """Those of a source, or of a folder of sources."""
    sources = [
        path.parent for pattern in ("meta.json", "*/meta.json") for path in sorted(folder.glob(pattern))
    ]
    tasks = [Task(source, name) for source in sources for name in _meta(source)["tasks"]]
    return [task for task in tasks if (task.folder / f"{task.name}.npz").exists()]


def credits(tasks: Sequence[Task]) -> list[str]:
    return [f"{folder.name}: {_meta(folder)['authors']}" for folder in dict.fromkeys(t.folder for t in tasks)]


def with_interval(figure: Callable[[np.ndarray], float], count: int) -> tuple[float, float, float]:
    """A figure of `count` tasks, given their indices, and its 90% interval when the tasks are drawn anew."""
    draws = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    low, high = np.percentile([figure(picks) for picks in draws], [5, 95])
    return figure(np.arange(count)), float(low), float(high)


def mean_with_interval(values: np.ndarray) -> tuple[float, float, float]:
    return with_interval(lambda picks: float(values[picks].mean()), len(values))


def as_text(figures: Sequence[float], digits: int = 2) -> str:
    return "{} ({} to {})".format(*(f"{figure:.{digits}f}" for figure in figures))


@cache
def _meta(folder: Path) -> Any:
    return json.loads((folder / "meta.json").read_bytes())


@cache
def _arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as stored:
        return dict(stored)
