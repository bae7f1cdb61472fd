"""Calls to Ray's head that a stopping sweep does not wait for.

A signal to all of a job's processes ends the head too. A call to it would then block for a minute, with the
sweep's lock held, until Ray ends the driver from native code.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from tune.errors import SweepError

T = TypeVar("T")

_SECONDS_WHEN_STOPPING = 1.0
# Set by a signal. A process has one Ray, so it needs only one of these.
stopping = threading.Event()


def ask(call: Callable[..., T], *args: Any) -> T:
    """Returns `call(*args)`. Raises SweepError if that takes long while the sweep is stopping."""
    answer: Future[T] = Future()

    def work() -> None:
        try:
            answer.set_result(call(*args))
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=work, name="asking Ray", daemon=True).start()
    while not wait([answer], _SECONDS_WHEN_STOPPING).done:
        if stopping.is_set():
            raise SweepError("Ray does not answer.")
    return answer.result()
