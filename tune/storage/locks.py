"""One writer at a time. The kernel frees a lock when its holder dies, so none is ever stale."""

import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tune.errors import InputError


class Busy(InputError):
    pass


@contextmanager
def holding(path: Path, patience: float) -> Iterator[None]:
    """Waits up to `patience` seconds, because a reader's `is_held` takes the lock for an instant."""
    deadline = time.monotonic() + patience
    with path.open("a+") as file:
        while not _try_lock(file.fileno(), fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                holder = path.read_text() or "another process"
                raise Busy(f"{path.parent} is in use by {holder}. Stop that one first, or wait for its end.")
            time.sleep(0.05)
        try:
            file.truncate(0)
            file.write(f"process {os.getpid()} on {socket.gethostname()}")
            file.flush()
            yield
        finally:
            # Closing would not be enough while a forked loader process shares the descriptor.
            fcntl.flock(file, fcntl.LOCK_UN)
            os.ftruncate(file.fileno(), 0)


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
