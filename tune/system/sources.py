"""The user's own source files: which they are, and one version of each for a whole launch."""

import contextlib
import hashlib
import importlib.abc
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib.machinery import ModuleSpec
from itertools import islice
from pathlib import Path
from types import FrameType
from typing import Any

from tune.system.files import replacing

PACKAGE = Path(__file__).parents[1]
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
# Bounds on the search for a project's files. What it misses is pinned when a worker first imports it.
_MOST_FOLDERS, _MOST_FILES, _MOST_ENTRIES = 500, 2000, 1000


@cache
def is_users(filename: str | None) -> bool:
    """Whether a file is the user's own code, and not part of Python, an installed library or this package."""
    if not filename or not filename.endswith(".py"):
        return False
    path = Path(filename)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return not (installed or path.is_relative_to(_STANDARD_LIBRARY) or path.is_relative_to(PACKAGE))


def is_users_class(cls: type) -> bool:
    return is_users(getattr(sys.modules.get(cls.__module__), "__dict__", {}).get("__file__"))


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """The frame and its callers, innermost first."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def project_folders(trainable: str, workdir: Path) -> list[Path]:
    return [Path(trainable).parent, workdir] if Path(trainable).is_absolute() else [workdir]


def read_sources(roots: Iterable[Path]) -> dict[Path, bytes]:
    """The Python files under these folders as they are now, the shallowest first."""
    sources = {}
    for path in islice(_python_files([*dict.fromkeys(roots)]), _MOST_FILES):
        with contextlib.suppress(OSError):
            sources[path] = path.read_bytes()
    return sources


def _python_files(folders: list[Path]) -> Iterator[Path]:
    for folder in islice(folders, _MOST_FOLDERS):
        with contextlib.suppress(OSError), os.scandir(folder) as listing:
            entries = [entry for entry in islice(listing, _MOST_ENTRIES) if not entry.name.startswith(".")]
            if {"pyvenv.cfg", "conda-meta", "journal.jsonl"}.isdisjoint(entry.name for entry in entries):
                yield from (Path(entry) for entry in entries if is_users(entry.path))
                folders += [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]


class PinnedSources(importlib.abc.MetaPathFinder):
    """A folder with the version of each file that a launch saw first. Modules keep their real `__file__`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # The files that had been edited when this process imported their pinned versions.
        self.edited: set[Path] = set()

    def add(self, sources: Mapping[Path, bytes]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        for path, source in sources.items():
            self._copy_of(path).write_bytes(source)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        """Finds a pinned module whose file has been removed since."""
        for folder in sys.path if path is None else path:
            stem = Path(folder, name.rpartition(".")[2])
            for file in (stem / "__init__.py", Path(f"{stem}.py")):
                if self._copy_of(file).exists():
                    return importlib.util.spec_from_file_location(name, file)
        return None

    def read(self, path: Path) -> bytes:
        """The pinned version of a file. One that has none yet is pinned now."""
        copy = self._copy_of(path)
        if not copy.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            draft = copy.with_suffix(f".{os.getpid()}")
            with replacing(draft) as file:
                file.write(path.read_bytes())
            with contextlib.suppress(FileExistsError):  # another worker came first
                copy.hardlink_to(draft)
            draft.unlink()
        pinned = copy.read_bytes()
        if not path.exists() or path.read_bytes() != pinned:
            self.edited.add(path)
        return pinned

    def _copy_of(self, path: Path) -> Path:
        return self._folder / hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()
