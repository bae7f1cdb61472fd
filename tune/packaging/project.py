"""The project as a command's trials see it: code and small files as at the launch, and links to the rest.

`pin` builds that tree once for a launch. `script/workspace.py` gives each trial a copy of it.
"""

import contextlib
import itertools
import os
import re
import shutil
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from tune.config import SweepConfig
from tune.packaging.selection import PRIVATE, is_sweep_or_environment
from tune.storage.provenance import code_files

_CODE = (".py", ".sh", ".yaml", ".yml", ".toml", ".cfg", ".ini", ".gin")
# MLflow's stores hold what other trials have written.
_LEFT_OUT = ("__pycache__", "mlflow.db*", "mlruns", "mlartifacts")
_LARGEST_COPY, _LARGEST_CODE, _MOST_BYTES, _MOST_ENTRIES = 2**20, 2**24, 10**8, 10_000
# A folder with more files than this counts as data, unless it also has that much code.
_DATA_FILES, _CODE_FILES = 1000, 10
# How far up a path such as ../../data can lead, and how many entries a folder on that way may have.
_LEVELS_ABOVE, _MOST_NEIGHBOURS = 3, 2000


@dataclass(frozen=True)
class Project:
    """A pinned project.

    Attributes:
        root: The folder that the sweep was started in.
        base: The folder above it that `tree` stands for.
        tree: Copies of files, and links to what is too large or too private to copy.
        data: The real paths behind the links to large files and folders, which no trial may change.
        shared: The real paths that trials use in place.
        unpinned: Those of the command's own files that are behind a link.
    """

    root: Path
    base: Path
    tree: Path
    data: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    unpinned: tuple[Path, ...] = ()


def pin_for(config: SweepConfig, workdir: Path, tree: Path, without: Path | None = None) -> Project | None:
    """None unless the space's trials are to have folders of their own."""
    if not config.command or config.shared is True:
        return None
    return pin(
        workdir, tree, config.shared or (), code_files(config, workdir).values(), without, config.command
    )


def pin(
    root: Path,
    tree: Path,
    shared: Iterable[str] = (),
    code: Iterable[Path] = (),
    without: Path | None = None,
    words: Iterable[str] = (),
) -> Project:
    """Builds the tree.

    Args:
        root: The start folder.
        tree: Where to build it. Whatever is there is removed.
        shared: The space's `shared`.
        code: The files that the command is known to run. They are pinned wherever in the tree they lie.
        without: The sweep's own folder, which no trial sees.
        words: The command. A folder beside the project is pinned too, if it or the code names that.
    """
    base = root = root.resolve()
    for above in root.parents[:_LEVELS_ABOVE]:
        if not 0 < len(_entries(above, _MOST_NEIGHBOURS + 1)) <= _MOST_NEIGHBOURS:
            break
        base = above
    places, code = (
        [Path(os.path.normpath(root / Path(path).expanduser())) for path in shared],
        [path.resolve() for path in code],
    )
    hidden = [path.resolve() for path in (without, tree) if path]
    way = {folder for path in (root / "any", *code, *hidden) for folder in path.parents}
    homes = [root, *(path.parent for path in code if path.parent not in root.parents)]
    builder = _Builder(root, {*places}, {*hidden}, {*code}, way, {*homes}, _names_in(code, words))
    shutil.rmtree(tree, ignore_errors=True)
    builder.build(base, tree)
    for place in (place for place in places if place.is_relative_to(base)):
        link = tree / place.relative_to(base)
        if not os.path.lexists(link) and link.parent.resolve().is_relative_to(tree.resolve()):
            for folder in (link.parent, place.parent):
                folder.mkdir(parents=True, exist_ok=True)
            link.symlink_to(place)  # which a trial will make
    unpinned = (path for path in code if path not in builder.copied)
    return Project(root, base, tree, (*builder.data,), (*map(os.path.realpath, places),), (*unpinned,))


@dataclass
class _Builder:
    root: Path
    shared: set[Path]
    hidden: set[Path]
    code: set[Path]
    # The folders that must be entered, and those whose contents belong to the project.
    way: set[Path]
    homes: set[Path]
    named: set[str]
    data: list[str] = field(default_factory=list)
    copied: set[Path] = field(default_factory=set)
    size: int = 0
    count: int = 0

    def build(self, base: Path, tree: Path) -> None:
        """From the top down, so that a limit is met only among the deepest files."""
        pending, neighbours = deque([(base, tree, "outside")]), list[tuple[Path, Path]]()
        while pending or neighbours:
            if not pending:  # last, since the project itself has the first claim on the limits
                path, copy = neighbours.pop()
                if kind := self._kind_of(path, "home"):
                    copy.unlink()
                    pending.append((path, copy, kind if path.name[0] != "." else "private"))
                continue
            folder, copy, kind = pending.popleft()
            kind = "home" if folder in self.homes else kind
            copy.mkdir(parents=True)
            for entry in _entries(folder):
                path, self.count = folder / entry.name, self.count + (kind != "outside")
                if path in self.hidden or any(fnmatch(entry.name, name) for name in _LEFT_OUT):
                    continue
                if inner := self._add(entry, path, copy / entry.name, kind):
                    pending.append((path, copy / entry.name, inner))
                elif entry.name in self.named and self._is_neighbour(entry, path, kind):
                    neighbours.append((path, copy / entry.name))

    def _is_neighbour(self, entry: os.DirEntry[str], path: Path, within: str) -> bool:
        """Whether it is a folder beside the project, or a hidden one in it."""
        is_near = path.parent in self.root.parents[:2] if within == "outside" else entry.name[0] == "."
        if (
            not (is_near and entry.is_dir(follow_symlinks=False))
            or path in self.shared
            or entry.name == ".git"
        ):
            return False
        return os.access(path, os.R_OK | os.X_OK) and not is_sweep_or_environment(path)

    def _add(self, entry: os.DirEntry[str], path: Path, copy: Path, within: str) -> str | None:
        """Copies or links an entry. For a folder that is to be entered, it returns its kind instead."""
        is_folder = entry.is_dir(follow_symlinks=False)
        is_own = within != "outside" and not any(fnmatch(entry.name, name) for name in PRIVATE)
        if path in self.shared:
            is_own = False
        elif within == "private":  # its folders are real, and its files are not copied
            if is_folder:
                return within
            is_own = False
        elif is_folder and path in self.way:
            return "large" if is_own else "outside"
        elif entry.is_symlink():
            if (target := Path(os.path.realpath(path))).is_relative_to(self.root) and is_own:
                copy.symlink_to(os.path.relpath(target, path.parent))
                return None
        elif is_folder and is_own:
            with contextlib.suppress(PermissionError):
                if (is_own := not is_sweep_or_environment(path)) and (kind := self._kind_of(path, within)):
                    return kind
        elif entry.is_file() and (is_own or path in self.code) and self._copy(entry, path, copy):
            return None
        copy.symlink_to(path)
        if is_own:
            self.data.append(os.path.realpath(path))
        return None

    def _kind_of(self, folder: Path, within: str) -> str | None:
        """None for data. That is linked whole, since `os.walk` would pass over links inside it."""
        if within == "small":
            return within
        code = others = 0
        pending = deque([folder])
        while pending and others <= _DATA_FILES and code <= _MOST_ENTRIES:
            for entry in _entries(pending.popleft(), _MOST_ENTRIES):
                if entry.name.endswith(_CODE):
                    code += 1
                elif entry.name != "__pycache__":
                    others += 1
                    pending += [Path(entry)] * entry.is_dir(follow_symlinks=False)
        if self.count + code + others > _MOST_ENTRIES or (within == "large" and not code):
            return None
        return "small" if others <= _DATA_FILES else "large" if code >= _CODE_FILES else None

    def _copy(self, entry: os.DirEntry[str], path: Path, copy: Path) -> bool:
        try:
            size = entry.stat().st_size
            if path not in self.code:
                largest = _LARGEST_CODE if entry.name.endswith(_CODE) else _LARGEST_COPY
                if size > largest or self.size > _MOST_BYTES:
                    return False
            shutil.copy2(path, copy)
        except (PermissionError, FileNotFoundError):
            return False
        self.size += size
        self.copied.add(path)
        return True


def _names_in(code: Iterable[Path], words: Iterable[str]) -> set[str]:
    """The parts of all that may be a relative path in these files and words."""
    texts = [word.rpartition("=")[2] for word in words]
    for path in code:
        with contextlib.suppress(OSError):
            texts += re.findall(
                r"""(?<![\w/~.-])[\w.-][\w./-]*(?=["'])|\.\./[\w./-]+""", path.read_text(errors="replace")
            )
    return {part for text in texts if not text.startswith(("/", "~")) for part in text.split("/")}


def _entries(folder: Path, most: int | None = None) -> list[os.DirEntry[str]]:
    with contextlib.suppress(PermissionError, FileNotFoundError), os.scandir(folder) as entries:
        return [*itertools.islice(entries, most)]
    return []
