"""Settings and endings for a whole process."""

import ctypes
import gc
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import psutil

_LONGEST_SOCKET_PATH = 103
# How far below their temporary folder the sockets of Ray lie, and those of a DataLoader's workers.
ROOM_FOR_RAY, ROOM_FOR_LOADERS = 70, 36
_temporary_folders: list[str] = []
_inherited: set[psutil.Process] = set()
_HUGE_PAGE, _MADV_COLLAPSE = 2**21, 25
# A fork inherits this, and so does not copy what it shares with its parent.
_tried: set[int] = set()


def can_fork() -> bool:
    """On macOS, system libraries make a fork without exec unsafe. `TUNE_FORK=0` turns forks off anywhere."""
    return sys.platform == "linux" and os.environ.get("TUNE_FORK") != "0"


def collect_rarely() -> None:
    """For a process that runs no training. At Python's usual pace, collecting is a fifth of each import."""
    gc.set_threshold(100_000)


@contextmanager
def temporary_folder(for_sockets: bool = False, parent: str | None = None) -> Iterator[str]:
    """A private folder that `exit_with_children` removes too."""
    if for_sockets and not _has_room(f"{tempfile.gettempdir()}/tune-12345678", ROOM_FOR_RAY):
        parent = "/tmp"
    with tempfile.TemporaryDirectory(prefix="tune-", dir=parent, ignore_cleanup_errors=True) as folder:
        remove_at_exit(folder)
        try:
            yield folder
        finally:
            _temporary_folders.remove(folder)


@contextmanager
def short_path(folder: str, room: int) -> Iterator[str]:
    """A path to the folder that leaves this many characters for a socket. It is a link if need be."""
    if _has_room(folder, room):
        yield folder
        return
    Path(folder).mkdir(parents=True, exist_ok=True)
    with temporary_folder(parent="/tmp") as private:
        Path(private, "t").symlink_to(Path(folder).absolute())
        yield f"{private}/t"


def _has_room(folder: str, room: int) -> bool:
    return len(os.fsencode(folder)) + room <= _LONGEST_SOCKET_PATH


def remove_at_exit(folder: str) -> None:
    """Has `exit_with_children` remove the folder."""
    _temporary_folders.append(folder)


def spare_present_children() -> None:
    """A shell that ends in `exec` leaves its children to us, such as the `tee` that gets our output."""
    _inherited.update(psutil.Process().children())


def _started_here() -> list[psutil.Process]:
    spared = set(_inherited)
    for child in _inherited:
        with suppress(psutil.Error):
            spared.update(child.children(recursive=True))
    return [child for child in psutil.Process().children(recursive=True) if child not in spared]


def exit_with_children(code: int) -> NoReturn:
    """Ends this process and all that it started. Ray's own shutdown takes seconds, and saves nothing."""
    for stream in (sys.__stdout__, sys.__stderr__):
        with suppress(OSError, RuntimeError, AttributeError):
            stream.flush()  # type: ignore[union-attr]
    children: list[psutil.Process] = []
    # Frozen first, so that none starts another behind our back.
    while fresh := [child for child in _started_here() if child not in children]:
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


def use_huge_pages() -> None:
    """Moves the memory that this process has now to huge pages. Before Linux 6.1 that does nothing."""
    if sys.platform != "linux":
        return
    advise = ctypes.CDLL(None).madvise
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, access, _, _, _, *name = line.split()
        if access == b"rw-p" and name in ([], [b"[heap]"]):
            start, end = (int(address, 16) for address in span.split(b"-"))
            for page in {*range(start + -start % _HUGE_PAGE, end - _HUGE_PAGE + 1, _HUGE_PAGE)} - _tried:
                advise(ctypes.c_void_p(page), ctypes.c_size_t(_HUGE_PAGE), _MADV_COLLAPSE)
                _tried.add(page)
