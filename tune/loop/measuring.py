"""Losses and metrics over one pass through a loader: means over samples, exact across workers."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from tune.errors import InputError
from tune.loop.batches import join, map_tensors
from tune.loop.task import Outcome, Task, output_for
from tune.trial.trial import Trial

# Reading a tensor makes the loop wait for the GPU, so they are read in bulk.
_MOST_UNREAD = 512


class Meter:
    def __init__(self, task: Task, trial: Trial, whole: bool = False) -> None:
        """`whole` also collects the outputs, for the metrics that need all of them at once."""
        self._trial = trial
        self._objects = {name: metric for name, metric in task.metrics.items() if hasattr(metric, "compute")}
        self._functions = {name: metric for name, metric in task.metrics.items() if name not in self._objects}
        self._of_dataset = task.dataset_metrics if whole else {}
        self._collected: list[tuple[Any, Any]] = []
        self._unread: list[tuple[str, Any, int, int]] = []
        self._totals: defaultdict[str, float] = defaultdict(float)
        self._counts: defaultdict[str, int] = defaultdict(int)
        self.rows = 0
        for metric in self._objects.values():
            metric.reset()

    def add(self, outcome: Outcome) -> None:
        losses, output, target, rows = outcome
        self.rows += rows
        self._note(losses, rows)
        if not (self._functions or self._objects or self._of_dataset):
            return
        if output is None:
            raise InputError("metrics need the model's output. Let step return (losses, output)")
        output = map_tensors(torch.Tensor.detach, output)
        for name, function in self._functions.items():
            self._note(_as_mapping(name, function(output_for(function, output), target)), rows)
        for metric in self._objects.values():
            metric.update(output_for(metric, output), target)
        if self._of_dataset:
            self._collected.append(map_tensors(lambda part: part.to("cpu", copy=True), (output, target)))

    def running(self) -> dict[str, float]:
        """This worker's means so far."""
        self._read()
        return {name: self._totals[name] / count for name, count in self._counts.items() if count}

    def result(self, prefix: str) -> dict[str, float]:
        """The values over all workers, each of which must call this."""
        self._read()
        ranks = self._trial.gather((self.rows, self._totals, self._counts))
        self.rows, self._totals, self._counts = 0, defaultdict(float), defaultdict(int)
        for rows, totals, counts in ranks:
            self.rows += rows
            for name, count in counts.items():
                self._totals[name] += totals[name]
                self._counts[name] += count
        if not self.rows:
            raise InputError(f"data.{prefix} gave no batch")
        values = self.running()
        for name, metric in self._objects.items():
            values |= _numbers(name, metric.compute())
        if self._of_dataset:
            output, target = map(join, zip(*self._trial.gather(self._collected), strict=True))
            for name, function in self._of_dataset.items():
                values |= _numbers(name, function(output_for(function, output), target))
        return {f"{prefix}/{name}": value for name, value in values.items()}

    def _note(self, values: Mapping[str, Any], rows: int) -> None:
        for name, value in values.items():
            value = value.detach() if isinstance(value, torch.Tensor) else torch.tensor(value)
            if value.ndim:  # a value for each sample
                self._unread.append((name, value.sum(dtype=torch.float32), 1, value.numel()))
            else:
                self._unread.append((name, value, rows, rows))
        # Small tensors that are held on the CPU pin the heap between large ones, and it grows by gigabytes.
        if len(self._unread) > _MOST_UNREAD or self._trial.device.type == "cpu":
            self._read()

    def _read(self) -> None:
        for name, value, times, count in self._unread:
            self._totals[name] += value.item() * times
            self._counts[name] += count
        self._unread.clear()


def _as_mapping(name: str, result: Any) -> Mapping[str, Any]:
    return result if isinstance(result, Mapping) else {name: result}


def _numbers(name: str, result: Any) -> dict[str, float]:
    """A result with a value for each class becomes `name/0`, `name/1` and so on."""
    numbers: dict[str, float] = {}
    for key, value in _as_mapping(name, result).items():
        flat = value.flatten().tolist() if hasattr(value, "flatten") else [value]
        numbers |= {key if len(flat) == 1 else f"{key}/{i}": float(item) for i, item in enumerate(flat)}
    return numbers
