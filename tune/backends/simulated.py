"""A backend with a formula in place of training. It serves the tests, the preview and the benchmarks."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tune.config import SweepConfig
from tune.driver.attempts import Attempt
from tune.driver.controller import Controller
from tune.driver.jobs import JobSettings
from tune.driver.search import Search
from tune.protocol.job import Job
from tune.protocol.messages import EpochDone, Exited
from tune.scoring.objective import Objective
from tune.storage.events import Event
from tune.storage.header import Header
from tune.storage.history import EarlierSweep, History
from tune.storage.record import Record
from tune.storage.recorder import Recorder
from tune.storage.state import SweepState

# For a job and an epoch: the metric's value, all reported values, None for none, or how the attempt ends.
Curve = Callable[[Job, int], float | Mapping[str, float] | Exited | None]


class SimulatedBackend:
    """Drives a real controller, sampler and scheduler.

    Args:
        curve: Gives each epoch's result.
        slots: How many jobs run at once. They take turns in a seeded order.
        resumable: Whether trials can be paused.
        unread: The parameters that the loop is to have left unread.
    """

    def __init__(
        self, curve: Curve, slots: int = 1, resumable: bool = True, unread: tuple[str, ...] = ()
    ) -> None:
        self._curve, self._slots, self._resumable, self._unread = curve, slots, resumable, unread

    def save(self, job: Job, epoch: int) -> bool:
        """Whether it has written that epoch's checkpoint. A formula has none."""
        return False

    def run_all(self, controller: Controller) -> None:
        running: list[Iterator[None]] = []
        order = random.Random(0)
        while True:
            controller.search.take_requests()
            while len(running) < self._slots and (attempt := self._start(controller)):
                running.append(step for step in self._run(controller, attempt) if step is None)
            if not running:
                return
            if next(steps := order.choice(running), False) is False:
                running.remove(steps)

    def worker(self, controller: Controller) -> Iterator[float]:
        """One slot that takes job after job. It yields each value of the metric before it reports it."""
        while attempt := self._start(controller):
            for values in self._run(controller, attempt):
                if values is not None:
                    yield values[controller.record.config.metric]

    def _start(self, controller: Controller) -> Attempt | None:
        controller.search.resuming.assume_exact()  # a formula has no state that a resume could lose
        return controller.start(slot=0)

    def _run(self, controller: Controller, attempt: Attempt) -> Iterator[dict[str, float] | None]:
        """Yields an epoch's values before it reports them, and None after."""
        job = attempt.job
        objective, exited = job.epochs.objective, Exited("returned")
        first = 1 if job.epochs.replaces else job.epochs.recorded_epochs + 1
        for epoch in range(first, (job.epochs.last_epoch or objective.epochs) + 1):
            if isinstance(result := self._curve(job, epoch), Exited):
                exited = result
                break
            if not isinstance(result, Mapping):
                result = {} if result is None else {objective.metric: result}
            yield (values := dict(result))
            attempt.on_message(
                EpochDone(epoch, values, 0.01, self.save(job, epoch), resumable=self._resumable)
            )
            decision = attempt.decide()
            yield None
            halted = controller.is_to_halt(attempt)
            if decision.action != "continue" or objective.divergence(values) or halted:
                exited = Exited("halted") if objective.ends_by_exit and epoch < objective.epochs else exited
                break
        controller.on_exit(attempt, [replace(exited, unread=self._unread or exited.unread)])


class _UnstoredRecord(Record):
    def refresh(self) -> None:
        """There is no journal to read."""


class _UnstoredRecorder(Recorder):
    def write(self, *events: Event) -> None:
        for event in events:
            self.record.state.apply(event)


def controller_in_memory(
    config: SweepConfig, objective: Objective | None = None, earlier: Sequence[EarlierSweep] = ()
) -> Controller:
    """A controller whose record is never stored. `objective` takes the place of the space's own."""
    record = _UnstoredRecord(Path("unstored"), Header(id="", kind="sweep", launches=[]), config)
    record.history = History(sweeps=[*earlier])
    record.state = SweepState(objective or record.state.objective, record.state.option_of)
    return Controller(Search(_UnstoredRecorder(record), JobSettings(Path.cwd()), warn=lambda text: None))
