"""A running command: starts it under a supervisor, and hands over its output line by line."""

import contextlib
import fcntl
import os
import selectors
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Self

from tune.script.reading import Line, LineSplitter
from tune.worker.supervised import SECONDS_TO_END, Supervised


@contextlib.contextmanager
def _locked(folder: Path, kind: int) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(descriptor, kind)
        yield descriptor
    finally:
        os.close(descriptor)


def wait_for_earlier(folder: Path) -> None:
    """Waits until the command of a killed attempt in this trial's folder has ended."""
    with _locked(folder, fcntl.LOCK_EX):
        pass


class Process:
    """Runs while it is entered. A thread drains its output, so it never waits for the scheduler.

    Args:
        words: The program's path, and its arguments.
        environment: All of its variables.
        folder: The trial's folder, which stays locked until the command has ended.
        on_output: Is given each piece of output as it comes, with its stream and the lines that it ends.
    """

    def __init__(
        self,
        words: Sequence[str],
        environment: Mapping[str, str],
        folder: Path,
        on_output: Callable[[int, bytes, list[Line]], None],
    ) -> None:
        self._order = {"words": [*words], "environment": dict(environment), "patience": SECONDS_TO_END}
        self._folder, self._on_output = folder, on_output
        self._lines: SimpleQueue[list[Line] | None] = SimpleQueue()
        # Once all lines are taken: the exit code, or why the command could not run.
        self.outcome: int | str | None = None

    def __enter__(self) -> Self:
        readers, writers = zip(os.pipe(), os.pipe(), strict=True)
        # With no variables, so that nothing that ends Ray's processes by their mark ends the supervisor.
        variables = {name: value for name, value in os.environ.items() if name.endswith("LIBRARY_PATH")}
        with _locked(self._folder, fcntl.LOCK_SH) as lock:
            python = [sys.executable, "-I", "-S"]
            self._process = Supervised.start(python, variables, [*writers, lock], self._order)
        for writer in writers:
            os.close(writer)
        self._thread = threading.Thread(target=self._drain, args=[readers], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        """Ends the command if it still runs, and waits until all that it started is gone."""
        with self._process:
            self._process.end()
            self._thread.join()

    def take(self, seconds: float) -> list[Line]:
        """The next lines, or none if there are none within that time."""
        lines: list[Line] = []
        with contextlib.suppress(Empty):
            batch = self._lines.get(timeout=seconds)
            for _ in range(self._lines.qsize()):
                lines += batch or []
                batch = self._lines.get()
            lines += batch or []
            if batch is None:
                self.outcome = self._process.outcome
        return lines

    def _drain(self, readers: Sequence[int]) -> None:
        report = self._process.lifeline.fileno()
        splitters = {reader: LineSplitter(stream) for stream, reader in enumerate(readers, 1)}

        def pass_on(reader: int, data: bytes) -> None:
            lines = splitters[reader].feed(data)
            self._on_output(splitters[reader].stream, data, lines)
            if lines:
                self._lines.put(lines)

        try:
            with selectors.DefaultSelector() as selector:
                for descriptor in (*readers, report):
                    selector.register(descriptor, selectors.EVENT_READ)
                # Once it has an outcome, only what is there is read: a stray process may hold a pipe open.
                while ready := selector.select(None if report in selector.get_map() else 0):
                    for key, _ in ready:
                        if key.fd == report or not (data := os.read(key.fd, 2**16)):
                            selector.unregister(key.fd)
                        else:
                            pass_on(key.fd, data)
            for reader in readers:
                pass_on(reader, b"")
        finally:
            for reader in readers:
                os.close(reader)
            self._lines.put(None)
