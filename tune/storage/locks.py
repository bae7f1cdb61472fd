"""One writer at a time. The kernel frees a lock when its holder dies, so none is ever stale.

Some shared file systems have no locks. There `filelock`'s lease stands in: a file that its holder keeps
touching. Its kernel lock is not used, since an onlooker could not test that in a read-only folder.
"""

import errno
import fcntl
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tune.errors import InputError

SECONDS_BETWEEN_RENEWALS = 2.0
SECONDS_TO_LAPSE = 60.0
# The last is Linux's own ENOTSUPP, which some file systems let out.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)


class Busy(InputError):
    pass


@contextmanager
def holding(path: Path, patience: float) -> Iterator[None]:
    """Waits up to `patience` seconds, because a reader's `is_held` takes the lock for an instant."""
    deadline = time.monotonic() + patience
    with path.open("a+") as file:
        while (locked := _try_lock(file.fileno(), fcntl.LOCK_EX)) is False:
            if time.monotonic() > deadline:
                raise _busy(path, path.read_text())
            time.sleep(0.05)
        if locked is None:
            with _leased(path, patience):
                yield
            return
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
            locked = _try_lock(file.fileno(), fcntl.LOCK_SH)
        return _is_leased(path) if locked is None else not locked
    except FileNotFoundError:
        return False


def has_locks(folder: Path) -> bool:
    """Whether the folder's file system has the kind of lock that SQLite takes."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in _NO_LOCKS
    return True


def _try_lock(descriptor: int, kind: int) -> bool | None:
    """None where the file system has no locks."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return None
    return True


@contextmanager
def _leased(path: Path, patience: float) -> Iterator[None]:
    """Waits longer for a lease that nobody renews, since its holder's node may be gone."""
    lease = _lease_for(path)
    while not lease.is_locked:
        renewed = _renewed(lease)
        with suppress(TimeoutError):
            lease.acquire(timeout=max(patience, 2 * SECONDS_BETWEEN_RENEWALS))
        if not lease.is_locked and _renewed(lease) != renewed and (owner := lease.owner):
            raise _busy(path, f"process {owner.pid} on {owner.hostname}")
    try:
        yield
    finally:
        lease.release()


def _is_leased(path: Path) -> bool:
    if time.time() - _renewed(lease := _lease_for(path)) > SECONDS_TO_LAPSE:
        return False
    # That succeeds if its holder has died on this machine.
    with suppress(OSError), lease.acquire(timeout=0.1):
        return False
    return True


def _lease_for(path: Path) -> Any:
    from filelock import SoftFileLease

    timing = {"lease_duration": SECONDS_TO_LAPSE, "heartbeat_interval": SECONDS_BETWEEN_RENEWALS}
    return SoftFileLease(f"{path}.lease", **timing)  # type: ignore[arg-type]


def _renewed(lease: Any) -> float:
    # Opened, because NFS may answer a plain stat from its cache.
    with suppress(FileNotFoundError), Path(lease.lock_file).open() as file:
        return os.fstat(file.fileno()).st_mtime
    return 0.0


def _busy(path: Path, holder: str) -> Busy:
    holder = holder or "another process"
    return Busy(f"{path.parent} is in use by {holder}. Stop that one first, or wait for its end.")
