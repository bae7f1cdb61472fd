"""Work that is repeated in the background."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def every(seconds: float, action: Callable[[], object]) -> Iterator[None]:
    """Calls `action` on a thread until the block ends. A call under way is not waited for."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            action()

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        over.set()


@contextmanager
def awake_clock(longest_gap: float = 1.0) -> Iterator[Callable[[], float]]:
    """A monotonic clock that skips the times in which no thread of this process ran, as after Ctrl-Z."""
    lock, last, awake = threading.Lock(), time.monotonic(), 0.0

    def read() -> float:
        nonlocal last, awake
        with lock:
            before, last = last, time.monotonic()
            awake += min(last - before, longest_gap)
            return awake

    with every(longest_gap / 4, read):
        yield read
