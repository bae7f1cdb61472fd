"""A trial's own time, which leaves out its waits for the driver, for files and for its MLflow run."""

import contextlib
import faulthandler
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from tune.protocol.messages import Channel, Waited, Waiting

# A stack is written word by word, so ranks that share a log take turns.
_SECONDS_BETWEEN_STACK_DUMPS = 0.2


@dataclass
class _Clock:
    """There is one in a process, as there is one timer in faulthandler."""

    waited: float = 0.0
    stopped: bool = False
    # When the stacks are to be written, and where.
    dump: tuple[float, BinaryIO] | None = None

    def set_timer(self) -> None:
        if self.dump is not None:
            faulthandler.dump_traceback_later(max(self.dump[0] - now(), 0.001), file=self.dump[1])


_clock = _Clock()


def now() -> float:
    return time.monotonic() - _clock.waited


def waited() -> float:
    return _clock.waited


@contextlib.contextmanager
def elsewhere() -> Iterator[Callable[[float], None]]:
    """For a call that another process carries out. Yields a function to give the seconds of its waits to."""

    def discount(seconds: float) -> None:
        _clock.waited += 0 if _clock.stopped else seconds

    if _clock.dump is not None:
        faulthandler.cancel_dump_traceback_later()
    try:
        yield discount
    finally:
        if not _clock.stopped:
            _clock.set_timer()


@contextlib.contextmanager
def stopped(channel: Channel) -> Iterator[None]:
    """The worker times the wait itself, since a driver that is held up hears of it late."""
    if _clock.stopped:
        yield
        return
    began, _clock.stopped = time.monotonic(), True
    if _clock.dump is not None:
        faulthandler.cancel_dump_traceback_later()
    try:
        channel.send(Waiting())
        yield
    finally:
        seconds, _clock.stopped = time.monotonic() - began, False
        _clock.waited += seconds
        _clock.set_timer()
        channel.send(Waited(seconds))


@contextlib.contextmanager
def dumping_stacks_after(seconds: float | None, path: Path, rank: int) -> Iterator[None]:
    """Shows where a trial hangs before the driver ends it. Works even if it holds the GIL."""
    if seconds is None:
        yield
        return
    with path.open("ab", buffering=0) as log:
        _clock.dump = now() + seconds - rank * _SECONDS_BETWEEN_STACK_DUMPS, log
        _clock.set_timer()
        try:
            yield
        finally:
            _clock.dump = None
            faulthandler.cancel_dump_traceback_later()
