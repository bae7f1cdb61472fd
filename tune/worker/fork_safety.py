"""Measures whether the trainable's import has left anything that a fork would break, or forks would share."""

import contextlib
import os
import stat
import sys
import warnings
from pathlib import Path

import torch

from tune.system.process import can_fork
from tune.worker.messages import Obstacle
from tune.worker.supervisor import children

# By the exit code of the trial fork.
_FOUND_IN_A_FORK = {
    1: Obstacle("cannot be forked"),
    2: Obstacle("starts CUDA", cuda=True),
    3: Obstacle("opens a socket or a pipe"),
    4: Obstacle("makes shared memory or a lock for several processes"),
}


class Inventory:
    """What this process holds at one moment."""

    def __init__(self) -> None:
        if can_fork():
            self._threads, self._children = _threads(), set(children())
            self._connections, self._shared = _connections(), _shared_memory()

    def obstacle_since(self, on_gpu: bool) -> Obstacle | None:
        """Makes a trial fork, since some libraries close their threads and connections just before one."""
        if not can_fork():
            return Obstacle(None)
        if torch.cuda.is_initialized():
            return _FOUND_IN_A_FORK[2]
        with warnings.catch_warnings(action="ignore"):  # of a fork with threads, which is being found out
            if not (pid := os.fork()):
                os._exit(self._look_in_a_fork(on_gpu))
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if code != 2 and _threads() - self._threads:
            return Obstacle("starts a thread")
        if code != 2 and set(children()) - self._children:
            return Obstacle("starts a process")
        return _FOUND_IN_A_FORK.get(code, _FOUND_IN_A_FORK[1]) if code else None

    def _look_in_a_fork(self, on_gpu: bool) -> int:
        try:
            found = 3 if _connections() - self._connections else 4 if _shared_memory() - self._shared else 0
            if on_gpu:
                # It opens no context, and fails also where a library other than torch has started CUDA.
                torch.cuda.init()
        except BaseException:
            return 2 if on_gpu else 1
        return found


def open_descriptors() -> dict[int, os.stat_result]:
    found = {}
    for entry in Path("/proc/self/fd" if sys.platform == "linux" else "/dev/fd").iterdir():
        with contextlib.suppress(OSError):  # the listing's own
            found[int(entry.name)] = os.fstat(int(entry.name))
    return found


def _threads() -> set[Path]:
    """Without jemalloc's, which pandas starts through pyarrow. jemalloc sees to forks itself."""
    found = set()
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # it has just ended
            if not (thread / "comm").read_bytes().startswith(b"jemalloc_bg_thd"):
                found.add(thread)
    return found


def _connections() -> set[int]:
    files = open_descriptors().values()
    return {file.st_ino for file in files if stat.S_ISSOCK(file.st_mode) or stat.S_ISFIFO(file.st_mode)}


def _shared_memory() -> set[bytes]:
    """The mappings that can be written, and are no file that a new process would open too."""
    lines = Path("/proc/self/maps").read_bytes().splitlines()
    return {line for line in lines if b" rw-s " in line and (b"(deleted)" in line or b"/dev/shm/" in line)}
