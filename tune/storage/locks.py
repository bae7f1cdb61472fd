"""One writer at a time. The kernel frees a lock when its holder dies, so none is ever stale.

Some shared file systems have no locks. There a claim stands in: a file that its holder keeps touching.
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

from tune.errors import InputError
from tune.system.periodic import every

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
            with _claiming(_claim_for(path), deadline):
                yield
            return
        try:
            file.truncate(0)
            file.write(_this_process())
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
        return not _has_lapsed(*_read_claim(_claim_for(path))) if locked is None else not locked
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
def _claiming(claim: Path, deadline: float) -> Iterator[None]:
    _take(claim, deadline)

    def renew() -> None:
        with suppress(OSError):
            os.utime(claim)

    try:
        with every(SECONDS_BETWEEN_RENEWALS, renew):
            yield
    finally:
        with suppress(FileNotFoundError):
            if _read_claim(claim)[0] == _this_process():
                claim.unlink()


def _take(claim: Path, deadline: float) -> None:
    """Waits past the deadline for a claim that nobody renews, since its holder's node may be gone."""
    first_seen, contested = None, False
    while True:
        with suppress(FileExistsError):
            with claim.open("x") as file:
                file.write(_this_process())
            if not contested:
                return
            time.sleep(SECONDS_BETWEEN_RENEWALS)  # another may have seen the same claim lapse
            with suppress(FileNotFoundError):
                if _read_claim(claim)[0] == _this_process():
                    return
        with suppress(FileNotFoundError):
            holder, renewed = _read_claim(claim)
            first_seen = first_seen or renewed
            if _has_lapsed(holder, renewed):
                contested = True
                claim.unlink()
            elif renewed != first_seen and time.monotonic() > deadline:
                raise _busy(claim, holder)
        time.sleep(0.05)


def _claim_for(lock: Path) -> Path:
    return lock.with_name(f"{lock.name}.claim")


def _read_claim(claim: Path) -> tuple[str, float]:
    # Opened, because NFS may answer a plain stat from its cache.
    with claim.open() as file:
        return file.read(), os.fstat(file.fileno()).st_mtime


def _has_lapsed(holder: str, renewed: float) -> bool:
    import psutil

    pid, _, host = holder.removeprefix("process ").partition(" on ")
    died_here = host == socket.gethostname() and pid.isdigit() and not psutil.pid_exists(int(pid))
    return died_here or time.time() - renewed > SECONDS_TO_LAPSE


def _this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


def _busy(path: Path, holder: str) -> Busy:
    holder = holder or "another process"
    return Busy(f"{path.parent} is in use by {holder}. Stop that one first, or wait for its end.")
