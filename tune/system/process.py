"""Settings and endings for a whole process."""

import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn


def collect_rarely() -> None:
    """For a process that runs no training. At Python's usual pace, collecting is a fifth of each import."""
    gc.set_threshold(100_000)


def exit_with_children(code: int) -> NoReturn:
    """Ends this process and all that it started. Ray's own shutdown takes seconds, and saves nothing."""
    import psutil

    for stream in (sys.__stdout__, sys.__stderr__):
        with suppress(OSError, RuntimeError, AttributeError):
            stream.flush()  # type: ignore[union-attr]
    children: list[psutil.Process] = []
    # Frozen first, so that none starts another behind our back.
    while fresh := [child for child in psutil.Process().children(recursive=True) if child not in children]:
        children += fresh
        for child in fresh:
            with suppress(psutil.Error):
                child.suspend()
    for child in children:
        with suppress(psutil.Error):
            child.kill()
    os._exit(code)
