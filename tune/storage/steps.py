"""A trial's step metrics. They are only shown, so they stay out of the journal and are not synced to disk."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from tune.storage.journal import storable


class Step(NamedTuple):
    name: str
    step: int
    value: float
    time: float


def read_steps(path: Path, offset: int = 0) -> tuple[list[Step], int]:
    """The whole lines from `offset` on, and the offset after them."""
    lines = list(steps_from(path, offset))
    return [step for step, _ in lines if step is not None], lines[-1][1] if lines else offset


def steps_from(path: Path, offset: int = 0) -> Iterator[tuple[Step | None, int]]:
    """Each whole line from `offset` on, with the offset after it. One that a crash has torn is None."""
    for line in _whole_lines(path, offset):
        offset += len(line)
        try:
            fields = json.loads(line)
            step = Step(fields["name"], fields["step"], float(fields["value"]), fields["time"])
        except (ValueError, KeyError, TypeError):
            step = None
        yield step, offset


def count_lines(path: Path, offset: int) -> tuple[int, int]:
    """How many whole lines there are from `offset` on, and the offset after them."""
    count = 0
    for line in _whole_lines(path, offset):
        count, offset = count + 1, offset + len(line)
    return count, offset


def _whole_lines(path: Path, offset: int) -> Iterator[bytes]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        yield from takewhile(lambda line: line.endswith(b"\n"), file)


class StepWriter:
    """For one attempt. Leaves out the steps that an earlier one got to, which are now trained again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        steps, self._end = read_steps(path)
        self._written = {(step.name, step.step) for step in steps}

    def add(self, points: Iterable[tuple[str, int, float]]) -> None:
        now = round(time.time(), 3)
        lines = (
            json.dumps({"name": name, "step": step, "value": storable(value), "time": now}) + "\n"
            for name, step, value in points
            if (name, step) not in self._written
        )
        with self._path.open("ab") as file:
            file.truncate(self._end)
            self._end += file.write("".join(lines).encode())
