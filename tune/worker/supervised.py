"""The caller's end of a supervised process: starts it, ends it, and tells how it exited."""

import contextlib
import json
import select
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

from tune.worker import supervisor

# What a command is given between SIGTERM and SIGKILL.
SECONDS_TO_END = 5.0


class Supervised:
    """Holds the lifeline of a process. Leaving the `with` block ends it, and all that it has started."""

    def __init__(self, lifeline: socket.socket) -> None:
        self.lifeline = lifeline

    @classmethod
    def start(
        cls,
        python: Sequence[str],
        environment: Mapping[str, str],
        descriptors: Sequence[int],
        order: Mapping[str, Any],
    ) -> Self:
        """Runs `supervisor.py` with these words for Python, and gives it the descriptors and the order."""
        ours, theirs = socket.socketpair()
        with theirs:
            launcher = subprocess.Popen(
                [*python, supervisor.__file__], stdin=theirs.fileno(), env=environment, start_new_session=True
            )
        with contextlib.suppress(OSError):  # the outcome will tell
            socket.send_fds(ours, [b"."], descriptors)
            ours.sendall(json.dumps(order).encode() + b"\n")
        launcher.wait()
        return cls(ours)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.end()
        _ = self.outcome
        self.lifeline.close()

    def end(self) -> None:
        """Asks for its end, and does not wait."""
        with contextlib.suppress(OSError):
            self.lifeline.shutdown(socket.SHUT_WR)

    @property
    def has_ended(self) -> bool:
        return bool(select.select([self.lifeline], [], [], 0)[0])

    @cached_property
    def outcome(self) -> int | str:
        """Waits until all of its processes are gone. The exit code, or why there is none."""
        with contextlib.suppress(OSError, ValueError), self.lifeline.makefile("rb") as lines:
            outcome: int | str = json.loads(lines.readline())
            return outcome
        return "the process that supervises it was killed"


def describe_exit(code: int) -> str:
    """How a process has exited, to follow its name in a sentence."""
    if code >= 0:
        return f"exited with code {code}"
    hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
    return f"was ended by signal {-code} ({signal.strsignal(-code)}){hint}"
