"""Sends what Ray and Optuna print to the sweep's log."""

import contextlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from tune.system.redaction import redact


class _Log(io.TextIOBase):
    """A text stream that appends to the sweep's log, with credentials hidden."""

    def __init__(self, path: Path, echo: TextIO | None) -> None:
        self._path, self._echo = path, echo

    def write(self, text: str) -> int:
        # A failure to log, on a full disk or in a folder that is gone, must not end the sweep.
        with contextlib.suppress(OSError), self._path.open("a", errors="backslashreplace") as file:
            file.write(redact(text))
            if self._echo is not None:
                self._echo.write(redact(text))
        return len(text)


@contextlib.contextmanager
def diverted_to(path: Path, echo: bool) -> Iterator[None]:
    log = _Log(path, sys.stderr if echo else None)
    with contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
        yield
