"""Ends a process as a script ends, without the half second that Python takes to unload torch."""

import contextlib
import fcntl
import gc
import io
import logging
import os
import signal
import stat
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from tune.compat import stdlib
from tune.worker.fork_safety import open_descriptors

# A script would wait for its threads for ever. A sweep has the next trial to run.
_SECONDS_FOR_THREADS, _SECONDS_FOR_HANDLERS = 10, 120
_BUFFERED = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}


class OpenFiles:
    """The files whose buffers Python would write as it unloads their modules."""

    def __init__(self) -> None:
        self._files: list[Any] = []

    def note(self) -> None:
        """Adds those that were opened since the last `gc.freeze`."""
        self._files += [thing for thing in gc.get_objects() if type(thing) in _BUFFERED]

    def flush(self) -> None:
        for file in (*self._files, sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):  # it is closed, or is a class of the user's
                file.flush()


def reading_places() -> dict[int, int]:
    """For each file that is open for reading alone, by its descriptor, how far it has been read."""
    return {
        descriptor: os.lseek(descriptor, 0, os.SEEK_CUR)
        for descriptor, file in open_descriptors().items()
        if stat.S_ISREG(file.st_mode) and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    }


def leave(files: OpenFiles, code: int = 0) -> NoReturn:
    _within(_SECONDS_FOR_THREADS, stdlib.wait_for_threads)
    for step in (stdlib.run_exit_handlers, gc.collect, logging.shutdown, files.note, files.flush):
        _within(_SECONDS_FOR_HANDLERS, step)
    _within(_SECONDS_FOR_THREADS, stdlib.end_child_processes)
    os._exit(code)


def _within(seconds: int, step: Callable[[], object]) -> None:
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with contextlib.suppress(BaseException):
        signal.alarm(seconds)
        step()
    signal.alarm(0)
