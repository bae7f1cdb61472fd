"""The real referee, sampler and ASHA, with a record that is never stored."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tune.config import SweepConfig
from tune.driver.controller import Controller
from tune.driver.shortcuts import Shortcuts
from tune.protocol import EpochDone, Exited
from tune.storage.events import Event
from tune.storage.header import Header
from tune.storage.layout import SweepFolder
from tune.storage.record import Record, objective_of
from tune.storage.recorder import Recorder
from tune.storage.state import SweepState


class _Unstored(Record):
    def __init__(self, config: SweepConfig) -> None:
        self.config, self.state = config, SweepState(objective_of(config))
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


def controller_for(config: SweepConfig) -> Controller:
    recorder = _InMemory(_Unstored(config))
    return Controller(
        recorder, Path(), warn=lambda text: None, shortcuts=_Trusted(recorder, lambda text: None)
    )


def work(controller: Controller, curve: Callable[[dict[str, Any], int], float]) -> Iterator[float]:
    """One worker, with `curve(params, epoch)` for training. It yields each value before it reports it."""
    config = controller.config
    while job := controller.start(slot=0):
        for epoch in range(job.recorded_epochs + 1, config.epochs + 1):
            value = curve(job.params, epoch)
            yield value
            decision = controller.on_message(
                job.number, EpochDone(epoch, {config.metric: value}, 1.0, resumable=True)
            )
            if decision is False or math.isnan(value):
                break
        controller.on_trial_exit(job.number, [Exited("returned")])
