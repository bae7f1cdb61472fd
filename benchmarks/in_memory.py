"""The real referee, sampler and ASHA, with a record that is never stored."""

from pathlib import Path

from tune.driver.referee import Referee
from tune.layout import SweepFolder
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


def referee_for(space: Space) -> Referee:
    return Referee(_InMemory(_Unstored(space)), Path(), warn=lambda text: None)
