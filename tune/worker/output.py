"""Sends a trial's logging and printing to its log file."""

import contextlib
import io
import json
import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tune.compat import stdlib
from tune.system import redaction
from tune.system.files import is_forbidden
from tune.system.redaction import redact, redact_log

_SECONDS_FOR_THE_LAST_LINES = 0.2


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


@contextlib.contextmanager
def logging_to(path: Path, rank: int) -> Iterator[None]:
    """Adds timestamped lines to the trial's log: ours, and those of loggers that have no handler."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        if not is_forbidden(error):
            raise
        handler = logging.FileHandler(os.devnull)  # a read-only sweep can still be evaluated
    handler.setFormatter(_Redacting(f"%(asctime)s {f'[rank {rank}] ' if rank else ''}%(message)s"))
    ours = logging.getLogger("tune")
    if ours.level != logging.INFO:  # setting it writes to every logger, for which a fork copies pages
        ours.setLevel(logging.INFO)
    try:
        with stdlib.logging_only_to(ours, handler):
            yield
    finally:
        with contextlib.suppress(OSError):  # a full disk is reported by the checkpoint or the journal
            handler.close()


def print_to(path: Path) -> None:
    """Sends all output to a log from now on, also that of C code and child processes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _flush()
    with path.open("ab", buffering=0) as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # or a crash would lose its last lines
    for stream in (sys.stdout, sys.stderr):
        stdlib.filter_writes(stream, redact)


@contextlib.contextmanager
def printing_to(path: Path) -> Iterator[None]:
    """`print_to` for a while. Credentials in what was printed are hidden afterwards."""
    before, start = (os.dup(1), os.dup(2)), path.stat().st_size if path.exists() else 0
    print_to(path)
    try:
        yield
    finally:
        _flush()
        for descriptor, original in enumerate(before, 1):
            os.dup2(original, descriptor)
            os.close(original)
        redact_log(path, start)


@contextlib.contextmanager
def hiding_native_output() -> Iterator[None]:
    """Where there are credentials, sends the output through a process that hides them.

    That also reaches what C code and child processes print, and it outlives a crash of this process.
    """
    if not (secrets := redaction.known_secrets()):
        yield
        return
    _flush()
    log = os.dup(1)
    hider = subprocess.Popen([sys.executable, "-IS", redaction.__file__], stdin=subprocess.PIPE, stdout=log)
    assert hider.stdin is not None
    with hider.stdin as pipe:
        pipe.write(json.dumps(secrets).encode() + b"\n")
        pipe.flush()
        for descriptor in (1, 2):
            os.dup2(pipe.fileno(), descriptor)
    try:
        yield
    finally:
        _flush()
        for descriptor in (1, 2):
            os.dup2(log, descriptor)
        os.close(log)
        with contextlib.suppress(subprocess.TimeoutExpired):  # a child may still hold the pipe
            hider.wait(_SECONDS_FOR_THE_LAST_LINES)


def _flush() -> None:
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
