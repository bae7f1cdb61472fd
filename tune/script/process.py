"""A running command: starts it under a supervisor, and hands over its output and its coming writes."""

import contextlib
import fcntl
import json
import os
import select
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

from tune.script import seccomp
from tune.worker.supervised import SECONDS_TO_END, Supervised

# More than a pipe holds, so that one read gets all that was printed before a change.
_READ_BYTES = 2**20
_SECONDS_TO_GATHER, _SMALL_BYTES = 0.001, 2**15


class Change(NamedTuple):
    """A call that the command waits in, until it is answered."""

    time: float
    call: int
    process: int
    kind: Literal["create", "truncate", "append", "update", "mkdir", "remove", "rename", "enter", "resolve"]
    # Both are absolute, but may lead through links and `..`.
    path: str
    source: str | None = None


@contextlib.contextmanager
def locked(folder: Path, kind: int = fcntl.LOCK_EX) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(descriptor, kind)
        yield descriptor
    finally:
        os.close(descriptor)


def wait_for_earlier(folder: Path) -> None:
    """Waits until the command of a killed attempt in this trial's folder has ended."""
    with locked(folder):
        pass


class Process:
    """Runs while it is entered. A command that prints faster than it is read waits, so memory stays flat.

    Args:
        words: The program's path, and its arguments.
        environment: All of its variables.
        folder: The trial's folder, which stays locked until the command has ended.
        cwd: Where it runs.
        watched: The folders and files under which it must ask before it changes anything.
    """

    def __init__(
        self,
        words: Sequence[str],
        environment: Mapping[str, str],
        folder: Path,
        cwd: Path,
        watched: Sequence[str] = (),
    ) -> None:
        self._order = {"words": [*words], "environment": dict(environment), "cwd": str(cwd)}
        self._watch = {"watcher": seccomp.__file__, "places": [*watched]} if watched else {}
        self._folder, self._unread, self._has_printed = folder, b"", False
        # Once all output is taken: the exit code, or why the command could not run.
        self.outcome: int | str | None = None

    def __enter__(self) -> Self:
        readers, writers = zip(os.pipe(), os.pipe(), strict=True)
        self._streams = dict(zip(readers, (1, 2), strict=True))
        self._questions, theirs = socket.socketpair()
        # With no variables, so that nothing that ends Ray's processes by their mark ends the supervisor.
        variables = {name: value for name, value in os.environ.items() if name.endswith("LIBRARY_PATH")}
        order = self._order | self._watch | {"patience": SECONDS_TO_END}
        with theirs, locked(self._folder, fcntl.LOCK_SH) as lock:
            python = [sys.executable, "-I", "-S"]
            self._process = Supervised.start(python, variables, [*writers, theirs.fileno(), lock], order)
        for writer in writers:
            os.close(writer)
        return self

    def __exit__(self, *error: object) -> None:
        """Ends the command if it still runs, and waits until all that it started is gone."""
        self._questions.close()
        with self._process:
            while self.outcome is None:  # a full pipe would keep it from ending
                self._process.end()
                self.take(1)
        for reader in self._streams:
            os.close(reader)

    def end(self) -> None:
        """Sends SIGTERM, and SIGKILL some seconds later. Its output and changes still come meanwhile."""
        self._process.end()

    def take(self, seconds: float) -> tuple[list[tuple[int, bytes]], list[Change]]:
        """Waits that long for news. Gives each stream's output, and the changes that were asked after it."""
        lifeline, questions = self._process.lifeline, self._questions
        sockets = [one.fileno() for one in (lifeline, questions) if one.fileno() >= 0]
        if self._has_printed:  # lets lines gather, since reading each by itself would take a whole core
            _ready(sockets, min(seconds, _SECONDS_TO_GATHER))
        ready, changes, output = _ready([*self._streams, *sockets], seconds), [], []
        if questions.fileno() in ready:
            with contextlib.suppress(ConnectionError):
                *lines, self._unread = (self._unread + questions.recv(_READ_BYTES)).split(b"\n")
                changes = [Change(*json.loads(line)) for line in lines]
        for reader in _ready([*self._streams], 0):
            if data := os.read(reader, _READ_BYTES):
                output.append((self._streams[reader], data))
            else:
                del self._streams[reader]
                os.close(reader)
        self._has_printed = 0 < sum(len(data) for _, data in output) < _SMALL_BYTES
        if lifeline.fileno() in ready:  # a stray process may hold a pipe open, so that is not waited for
            self.outcome = self._process.outcome
        return output, changes

    def answer(self, change: Change, error: int | None) -> None:
        """None lets the change go ahead, 0 says that it has been made, and an errno refuses it."""
        with contextlib.suppress(OSError):
            self._questions.sendall(json.dumps([change.call, error]).encode() + b"\n")


def _ready(descriptors: Sequence[int], seconds: float) -> list[int]:
    poll = select.poll()  # unlike `select`, it takes the high descriptors of a process that runs Ray
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poll.poll(seconds * 1000)]
