"""A trial's step metrics. They are only shown, so they stay out of the journal and are not synced to disk."""

import json
import time
from collections.abc import Iterable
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
    try:
        with path.open("rb") as file:
            file.seek(offset)
            whole = file.read().rpartition(b"\n")
    except FileNotFoundError:
        return [], offset
    steps = []
    for line in whole[0].splitlines():
        try:
            fields = json.loads(line)
            steps.append(Step(fields["name"], fields["step"], float(fields["value"]), fields["time"]))
        except (ValueError, KeyError, TypeError):
            continue  # torn by a crash
    return steps, offset + len(whole[0]) + len(whole[1])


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
