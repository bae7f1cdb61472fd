"""The parent of one command. It ends the command and all that it started, once its own input is closed.

That happens also when the worker is killed. It runs as a program of its own and imports little, since each
trial waits for its start. Its input is a line of JSON, and its output is the command's exit code.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import sys
import time

_SET_CHILD_SUBREAPER = 36
# For helpers that end by themselves just after the command, such as a `tee` with its last lines.
_SECONDS_TO_LINGER = 0.5


class _Family:
    """The command's process group, and on Linux its descendants that have left the group too."""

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
        for child in _children():
            with contextlib.suppress(OSError):
                if (group := os.getpgid(child)) != self._leader:
                    os.killpg(group, kind)


def _children() -> list[int]:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else []):  # noqa: PTH208
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(name))
    return children


def _guard(words: list[str], environment: dict[str, str], outputs: list[int], patience: float) -> int | str:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans become our children
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    # A job scheduler may signal every process. The guard must be the last to go.
    for kind in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(kind, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        *((os.POSIX_SPAWN_DUP2, output, number) for number, output in enumerate(outputs, 1)),
        *((os.POSIX_SPAWN_CLOSE, output) for output in outputs),
    ]
    try:
        family = _Family(
            os.posix_spawn(
                words[0],
                words,
                environment,
                file_actions=streams,
                setpgroup=0,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # which Python ignores
            )
        )
    except (OSError, ValueError) as error:
        return getattr(error, "strerror", None) or str(error)
    while family.is_alive() and family.code is None and 0 not in select.select([0, woken], [], [])[0]:
        os.read(woken, 4096)
    if not family.wait(0 if family.code is None else _SECONDS_TO_LINGER):
        family.send(signal.SIGTERM)
        family.wait(patience)
        # Repeated, since each death may hand us new orphans. One that hangs in the kernel is given up.
        for _ in range(100):
            if family.wait(0.05):
                break
            family.send(signal.SIGKILL)
    return -signal.SIGKILL if family.code is None else family.code


if __name__ == "__main__":
    # Ray kills a worker's children with no warning, so the guard makes itself nobody's child.
    if os.fork() == 0:
        outcome = _guard(**json.loads(sys.stdin.buffer.readline()))
        with contextlib.suppress(OSError):
            os.write(1, json.dumps(outcome).encode())
    os._exit(0)
