"""Finds the metric points of a trial that MLflow lacks, and hands them out in batches.

Points are sent in the order in which they were recorded, and MLflow tells each metric's newest point. So the
store itself says how far a writer has come, even one that was killed.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from mlflow.entities import Metric

from tune.storage.record import Record
from tune.storage.steps import Step, count_lines, steps_from
from tune.storage.trials import Training, TrialState
from tune.tracking.names import MetricNames
from tune.tracking.runs import Newest, milliseconds

# The most that MLflow takes in one request.
_BATCH = 1000


@dataclass
class _StepFile:
    """A training's file of step metrics, with the offsets up to which it is sent, and counted."""

    path: Path
    prefix: str
    sent: int
    counted: int
    unsent: int = 0


class Backlog:
    """One trial's unsent points. Those of its epochs go first."""

    def __init__(self, record: Record, names: MetricNames, newest: Newest) -> None:
        self._record, self._names, self._newest = record, names, newest
        self._points: list[Step] = []
        # Both by repeat.
        self._epochs_seen: dict[int, int] = {}
        self._files: dict[int, _StepFile] = {}

    def __len__(self) -> int:
        return len(self._points) + sum(file.unsent for file in self._files.values())

    def update(self, trial: TrialState) -> None:
        """Add what the trial has recorded since the last call."""
        for training in trial.trainings:
            if training.repeat and not (training.complete or trial.finished):
                continue  # it may yet be trained again, and MLflow cannot take a curve back
            prefix = f"repeat_{training.repeat}/" if training.repeat else ""
            self._add_epochs(training, prefix)
            # Step metrics wait for the sweep's first epoch, whose names come first.
            folder = self._record.folder_of(trial, training)
            has_names = trial.status != "running" or any(other.epochs for other in self._record.state.trials)
            if has_names and not folder.new_steps.exists():  # or `steps` is still the replaced training's
                self._add_steps(folder.steps, training.repeat, prefix)

    @contextmanager
    def batch(self) -> Iterator[list[Metric]]:
        """Yield the next points. They count as sent unless the block raises."""
        points, taken = self._points[:_BATCH], []
        epoch_points = len(points)
        for file in self._files.values():
            room = min(_BATCH - len(points), file.unsent)
            if lines := list(islice(steps_from(file.path, file.sent), room)):
                steps = [step for step, _ in lines if step is not None]
                points += [
                    step._replace(name=self._names.of("step", file.prefix + step.name)) for step in steps
                ]
                taken.append((file, lines[-1][1], len(lines)))
            elif room:  # The file was shortened.
                file.counted, file.unsent = file.sent, 0
        yield [metric(point.name, point.value, point.time, point.step) for point in points]
        del self._points[:epoch_points]
        for file, offset, count in taken:
            file.sent, file.unsent = offset, file.unsent - count

    def _add_epochs(self, training: Training, prefix: str) -> None:
        seen = self._epochs_seen.get(training.repeat)
        epochs, names = training.epochs[seen:], self._names
        self._epochs_seen[training.repeat] = len(training.epochs)
        values = [(prefix + name, value, done) for done in epochs for name, value in done.values.items()]
        names.reserve([self._record.config.metric, *(name for name, _, _ in values)])
        points = [Step(names.of("epoch", name), done.epoch, value, done.time) for name, value, done in values]
        if seen is None:
            del points[: self._arrived((point.name, point, n) for n, point in enumerate(points, 1))]
        self._points += points

    def _add_steps(self, path: Path, repeat: int, prefix: str) -> None:
        if repeat not in self._files:
            sent = self._arrived(
                (self._names.known("step", prefix + step.name), step, offset)
                for step, offset in steps_from(path)
                if step is not None
            )
            self._files[repeat] = _StepFile(path, prefix, sent, counted=sent)
        file = self._files[repeat]
        count, file.counted = count_lines(path, file.counted)
        file.unsent += count

    def _arrived(self, points: Iterable[tuple[str | None, Step, int]]) -> int:
        """The position up to which MLflow has all points. Each comes with its name there, and its end."""
        position, unmet = 0, dict(self._newest)
        for name, point, end in points:
            when = point.step, milliseconds(point.time)
            if name not in self._newest or when > self._newest[name]:
                break
            if unmet.get(name) == when:
                del unmet[name]
                position = end
        return position


def metric(name: str, value: float, time: float, step: int) -> Metric:
    """A metric point with the record's own time, by which MLflow recognises a point that it already has."""
    # Infinity would be stored as 1.8e308, and flatten the chart.
    return Metric(name, value if math.isfinite(value) else math.nan, milliseconds(time), step)
