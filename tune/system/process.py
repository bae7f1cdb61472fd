"""Settings and endings for a whole process."""

import gc
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

# Ray's sockets lie some 70 characters further down, and a socket's path may have 107.
_LONGEST_TEMP_PATH = 20
_temporary_folders: list[str] = []


def collect_rarely() -> None:
    """For a process that runs no training. At Python's usual pace, collecting is a fifth of each import."""
    gc.set_threshold(100_000)


@contextmanager
def temporary_folder(for_ray: bool = False) -> Iterator[str]:
    """A private folder that `exit_with_children` removes too."""
    parent = "/tmp" if for_ray and len(tempfile.gettempdir()) > _LONGEST_TEMP_PATH else None
    with tempfile.TemporaryDirectory(prefix="tune-", dir=parent, ignore_cleanup_errors=True) as folder:
        remove_at_exit(folder)
        try:
            yield folder
        finally:
            _temporary_folders.remove(folder)


def remove_at_exit(folder: str) -> None:
    """Has `exit_with_children` remove the folder."""
    _temporary_folders.append(folder)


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
    for folder in list(_temporary_folders):
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(code)
