"""The real referee, sampler and ASHA, with a record that is never stored."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tune.driver.referee import Referee
from tune.driver.shortcuts import Shortcuts
from tune.layout import SweepFolder
from tune.messages import EpochDone, Exited
from tune.record.events import Event
from tune.record.header import Header
from tune.record.record import Record, rules_of
from tune.record.recorder import Recorder
from tune.record.state import SweepState
from tune.space import Space


class _Unstored(Record):
    def __init__(self, space: Space) -> None:
        self.space, self.state = space, SweepState(rules_of(space))
        self.folder, self.header = SweepFolder(Path("unstored")), Header(id="", kind="sweep", launches=[])


class _InMemory(Recorder):
    def write(self, *events: Event) -> None:
        for event in events:
            self.record.state.apply(event)


class _Trusted(Shortcuts):
    """A recorded curve has no state that a resume could lose."""

    @property
    def resume(self) -> bool:
        return True


def referee_for(space: Space) -> Referee:
    recorder = _InMemory(_Unstored(space))
    return Referee(recorder, Path(), warn=lambda text: None, shortcuts=_Trusted(recorder, lambda text: None))


def work(referee: Referee, curve: Callable[[dict[str, Any], int], float]) -> Iterator[float]:
    """One worker, with `curve(params, epoch)` for training. It yields each value before it reports it."""
    space = referee.space
    while job := referee.start(slot=0):
        for epoch in range(job.recorded_epochs + 1, space.epochs + 1):
            value = curve(job.params, epoch)
            yield value
            verdict = referee.hear(job.number, EpochDone(epoch, {space.metric: value}, 1.0, whole=True))
            if verdict is False or math.isnan(value):
                break
        referee.conclude(job.number, [Exited("returned")])
