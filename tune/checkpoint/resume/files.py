"""The files in `trial.folder` are state too, if the loop reads them back.

After an interruption they may be ahead of the checkpoint, and set-up may write them anew. A log that is only
written does no harm. So a resume notes which files differ, and is given up only if one of those is read.
"""

import contextlib
import mmap
import os
import sys
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tune.system.files import Version, versions_in

# A larger one is known by its size and time. A copy of it then seems to differ, which is the safe mistake.
_LARGEST_READ = 2**24


class OwnFiles:
    """Compares a trial's files with those of its checkpoint, and watches who opens the ones that differ.

    Args:
        folder: `trial.folder`.
        stored: The checkpoint's `digests`. None if there are none to compare with.
    """

    def __init__(self, folder: Path, stored: Mapping[str, str] | None) -> None:
        self._folder, self._stored = folder.resolve(), stored
        self._known: dict[tuple[Path, Version], str] = {}
        self._differing: set[str] = set()
        self._is_hooked = self._is_paused = False
        # The path of one that was read. It is in shared memory, since a loader's worker may be the reader.
        self._read = mmap.mmap(-1, mmap.PAGESIZE)

    def digests(self) -> dict[str, str]:
        with self.unwatched():
            files = versions_in(self._folder).items()
            self._known = {file: self._known.get(file) or _digest(*file) for file in files}
        return {str(path.relative_to(self._folder)): digest for (path, _), digest in self._known.items()}

    def compare(self) -> None:
        """For the start of set-up, and again for its end."""
        if self._stored is not None:
            differing = self._stored.items() ^ self.digests().items()
            self._differing = {str(self._folder / name) for name, _ in differing}
        if self._differing and not self._is_hooked:  # a hook cannot be removed, and slows `id` and the like
            self._is_hooked = True
            sys.addaudithook(self._on_event)

    def lost(self) -> list[str]:
        """A file that has been read, although it was not as the checkpoint had left it."""
        path = os.fsdecode(self._read[:].partition(b"\0")[0])
        return [f"trial.folder/{os.path.relpath(path, self._folder)}"] if path else []

    def close(self) -> None:
        """The hook outlives the attempt, and would go on looking up each file that the process opens."""
        self._is_paused = True

    @contextlib.contextmanager
    def unwatched(self) -> Iterator[None]:
        """For while the sweep's own code reads them."""
        before, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = before

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or self._is_paused or isinstance(arguments[0], int):
            return
        path, flags = os.path.realpath(os.fsdecode(arguments[0])), arguments[2]
        if flags & os.O_TRUNC:
            self._differing.discard(path)
        elif path in self._differing and flags & os.O_ACCMODE != os.O_WRONLY:
            self._read[:] = os.fsencode(path)[: mmap.PAGESIZE].ljust(mmap.PAGESIZE, b"\0")


def _digest(path: Path, version: Version) -> str:
    if version.size <= _LARGEST_READ and path.is_file():
        with contextlib.suppress(OSError):
            return f"{version.size} {zlib.crc32(path.read_bytes())}"
    return f"{version.size} at {version.changed}"
