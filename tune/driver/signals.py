"""Ctrl-C, SIGTERM and SIGHUP: the first asks for an orderly stop, the second does not wait for it."""

import os
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

# `timeout` and some job schedulers signal both the process and its group, which is one request.
_SAME_REQUEST_SECONDS = 0.1


class Interrupted(KeyboardInterrupt):
    """What a handler raises. Once a plain one has passed an `exec`, Python exits by SIGINT, caught or not."""


def reclaim_sigterm() -> None:
    """A Ray that was imported before our settings puts a native handler in place of Python's as it starts."""
    if threading.current_thread() is threading.main_thread() and (ours := signal.getsignal(signal.SIGTERM)):
        signal.signal(signal.SIGTERM, ours)


class Signals:
    """Handles SIGINT, SIGTERM and SIGHUP for as long as it is entered.

    SIGHUP never counts as a second signal, since both a closing terminal and its shell send it.
    With `patient`, only SIGINT counts as a second signal. Slurm sends SIGTERM whether or not the sweep is
    stopping already, and has SIGKILL for one that takes too long.
    """

    def __init__(
        self, on_first: Callable[[], None], on_second: Callable[[int], None], patient: bool = False
    ) -> None:
        self.count, self._patient = 0, patient
        self.received: int | None = None
        self._on_first, self._on_second = on_first, on_second
        self._first_at, self._process = 0.0, os.getpid()
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            kinds = [signal.SIGINT, signal.SIGTERM]
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
                kinds.append(signal.SIGHUP)
            self._before = {kind: signal.signal(kind, self._handle) for kind in kinds}
        return self

    def __exit__(self, *_: object) -> None:
        for kind, handler in self._before.items():
            signal.signal(kind, handler or signal.SIG_DFL)

    def wait_for_more(self, than: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.count <= than and time.monotonic() < deadline:
            time.sleep(0.05)

    def _handle(self, kind: int, _frame: FrameType | None) -> None:
        if os.getpid() != self._process:  # a trainable's fork, such as a pool's worker, has no sweep to close
            signal.signal(kind, signal.default_int_handler if kind == signal.SIGINT else signal.SIG_DFL)
            signal.raise_signal(kind)
        self.count += 1
        if self.received is None:
            self.received, self._first_at = kind, time.monotonic()
            # A signal to the group also ends a DataLoader's workers, for which torch's handler would raise.
            self._before[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, lambda *_: None)
            self._on_first()
        elif kind == signal.SIGHUP or (self._patient and kind == signal.SIGTERM):
            return
        elif time.monotonic() - self._first_at > _SAME_REQUEST_SECONDS:
            self._on_second(kind)
