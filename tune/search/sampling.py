"""Where the sampler runs. On Ray that is a thread, so that a slow one holds up no verdict and no screen."""

from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tune.storage.record import Record
from tune.storage.state import SweepState

T = TypeVar("T")

# A call that takes no longer is answered at once, which spares its caller a later look.
_SECONDS_TO_WAIT, _SECONDS_TO_FINISH = 0.05, 30.0


class Sampling:
    """Runs the sampler's calls at once, on the record's own state."""

    def __init__(self, record: Record) -> None:
        self._record = record

    @property
    def state(self) -> SweepState:
        """The sweep as the sampler sees it."""
        return self._record.state

    def submit(self, call: Callable[[], T]) -> Future[T]:
        """For a call whose result, or error, is asked for."""
        future = Future[T]()
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)
        return future

    def tell(self, call: Callable[[], None]) -> None:
        """For a call that nobody waits for. Its error is raised now, or by a later call."""
        call()

    def finish(self) -> None:
        """Lets the calls of `tell` end."""


class SamplingThread(Sampling):
    """Runs them in order on a thread. That follows the record in a state of its own, so it needs no lock."""

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self._state, self._sent = SweepState(record.state.objective), 0
        self._thread = ThreadPoolExecutor(1, "sampler")
        self._told: list[Future[Any]] = []

    @property
    def state(self) -> SweepState:
        return self._state

    def submit(self, call: Callable[[], T]) -> Future[T]:
        events = self._record.state.applied[self._sent :]
        self._sent += len(events)

        def catch_up_and_call() -> T:
            for event in events:
                self._state.apply(event)
            return call()

        is_idle = all(future.done() for future in self._told)
        future = self._thread.submit(catch_up_and_call)
        futures.wait([future], _SECONDS_TO_WAIT * is_idle)
        self._raise_errors()
        return future

    def tell(self, call: Callable[[], None]) -> None:
        self._told.append(self.submit(call))
        self._raise_errors()

    def finish(self) -> None:
        futures.wait(self._told, _SECONDS_TO_FINISH)
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _raise_errors(self) -> None:
        while self._told and self._told[0].done():
            self._told.pop(0).result()
