"""Supervises one process: when it exits, or its lifeline is closed, all that it has started is ended.

The lifeline is a socket. It also closes when the process at its other end is killed, so a stop and every
kind of death take the same path. `supervised.py` is that other end.

As a program, this file starts a command or a template, and supervises that. A template in turn calls
`supervise` for each attempt. It imports only the standard library, since each command waits for its start.
"""

import contextlib
import ctypes
import fcntl
import importlib.machinery
import json
import os
import select
import signal
import socket
import sys
import time
import types
from collections.abc import Iterator

_SET_CHILD_SUBREAPER = 36
# For helpers that end by themselves just after the process, such as a `tee` with its last lines.
_SECONDS_TO_LINGER = 0.5
_MOST_DESCRIPTORS = 8
# The outcome of a process that was still running when its lifeline closed.
ENDED = "it was ended"


class _Family:
    """A process's group, and on Linux its descendants that have left the group too."""

    def __init__(self, leader: int) -> None:
        self._leader = leader
        self.code: int | None = None

    def is_alive(self) -> bool:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._leader:
                    self.code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            try:
                os.killpg(self._leader, 0)
            except OSError:
                return False
        return True

    def wait(self, seconds: float) -> bool:
        """Returns whether all have ended."""
        deadline = time.monotonic() + seconds
        while self.is_alive():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        return True

    def send(self, kind: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self._leader, kind)
        for child in children():
            with contextlib.suppress(OSError):
                if (group := os.getpgid(child)) != self._leader:
                    os.killpg(group, kind)


def children() -> list[int]:
    """The children of this process. Empty on a system other than Linux."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else []):  # noqa: PTH208
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def adopt_orphans() -> None:
    """Makes each descendant a child of this process when its own parent dies."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def fork() -> int:
    """`os.fork`, with the child as the leader of a new process group."""
    pid = os.fork()
    with contextlib.suppress(OSError):  # both set it, so that neither has to wait for the other
        os.setpgid(pid, pid)
    return pid


def supervise(leader: int, lifeline: int, patience: float, tells_code: bool = False) -> int | str:
    """Waits until a child and all that it started are gone. Returns its exit code, or `ENDED`.

    Args:
        leader: The child, which leads a process group.
        lifeline: A descriptor. When there is anything to read from it, the child is ended.
        patience: The seconds between SIGTERM and SIGKILL. With 0 there is no SIGTERM.
        tells_code: Gives the exit code also of a child that was ended.
    """
    family = _Family(leader)
    with _woken_by_signals() as woken:
        while family.is_alive() and family.code is None:
            if woken not in select.select([lifeline, woken], [], [])[0]:
                break
            os.read(woken, 4096)
        family.is_alive()
        code = family.code
        if not family.wait(0 if code is None else _SECONDS_TO_LINGER):
            if patience:
                family.send(signal.SIGTERM)
                family.wait(patience)
            # Repeated, since each death may hand us new orphans. One that hangs in the kernel is given up.
            for _ in range(100):
                if not family.is_alive():
                    break
                family.send(signal.SIGKILL)
                family.wait(0.05)
    code = family.code if tells_code else code
    return ENDED if code is None else code


def report(lifeline: int, outcome: int | str) -> None:
    with contextlib.suppress(OSError):
        os.write(lifeline, json.dumps(outcome).encode() + b"\n")


@contextlib.contextmanager
def sharing(folder: str | os.PathLike[str] | None) -> Iterator[None]:
    """Makes a scratch folder for the processes of one machine. The last of them to leave removes it."""
    if folder is None:
        yield
        return
    os.makedirs(folder, mode=0o700, exist_ok=True)  # noqa: PTH103
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield
    finally:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            importlib.import_module("shutil").rmtree(folder)
        os.close(descriptor)


@contextlib.contextmanager
def _woken_by_signals() -> Iterator[int]:
    """Yields a descriptor that a child's exit makes readable."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    earlier = signal.set_wakeup_fd(wake)
    # A job scheduler may signal every process. The supervisor must be the last to go.
    kinds = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
    handlers = {kind: signal.signal(kind, lambda *_: None) for kind in kinds}
    try:
        yield woken
    finally:
        for kind, handler in handlers.items():
            signal.signal(kind, handler or signal.SIG_DFL)
        signal.set_wakeup_fd(earlier)
        os.close(woken)
        os.close(wake)


def _spawn(
    descriptors: list[int],
    words: list[str],
    environment: dict[str, str],
    cwd: str,
    watcher: str | None = None,
    places: list[str] | None = None,
) -> int:
    """The first two descriptors become the command's output. On the third, it asks before it writes."""
    os.chdir(cwd)
    if watcher:
        module = types.ModuleType("watcher")
        importlib.machinery.SourceFileLoader("watcher", watcher).exec_module(module)
        module.watch(descriptors[2], places)
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        *((os.POSIX_SPAWN_DUP2, output, number) for number, output in enumerate(descriptors[:2], 1)),
    ]
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    return os.posix_spawn(
        words[0], words, environment, file_actions=streams, setpgroup=0, setsigdef=ignored_by_python
    )


def _run_module(descriptors: list[int], module: str, import_path: list[str]) -> int:
    """Calls the module's `main` with the descriptors, in a fork. That must not return."""
    if pid := fork():
        for descriptor in descriptors:
            os.close(descriptor)
        return pid
    try:
        with open(os.devnull) as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), 0)
        sys.path[:] = import_path
        importlib.import_module(module).main(*descriptors)
    except BaseException:
        sys.__excepthook__(*sys.exc_info())
    os._exit(1)


def _serve_order() -> None:
    """The input is the lifeline. It brings some descriptors, and a line of JSON that says what to start."""
    with socket.socket(fileno=os.dup(0)) as lifeline, lifeline.makefile("rb") as lines:
        descriptors = socket.recv_fds(lifeline, 1, _MOST_DESCRIPTORS)[1]
        order = json.loads(lines.readline())
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    patience, scratch = order.pop("patience"), order.pop("scratch", None)
    adopt_orphans()
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    try:
        leader = (_spawn if "words" in order else _run_module)(descriptors, **order)
    except (OSError, ValueError) as error:
        return report(0, getattr(error, "strerror", None) or str(error))
    with sharing(scratch):
        outcome = supervise(leader, 0, patience, tells_code="words" in order)
    return report(0, outcome)


if __name__ == "__main__":
    # Ray kills a worker's children with no warning, so the supervisor makes itself nobody's child.
    if fork() == 0:
        _serve_order()
    os._exit(0)
