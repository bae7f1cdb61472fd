"""The folder that one trial of a command runs in: a copy of the pinned project, made of links.

Before the command changes a path, `make_own` replaces each link on the way there by something of the trial's
own. Where commands cannot be watched, small files are real copies, and `changed_data` looks for damage.
"""

import contextlib
import errno
import hashlib
import itertools
import os
import shutil
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from tune.packaging.project import Project
from tune.storage.layout import TrialFolder
from tune.system.files import Version, link_or_copy

_LARGEST_COPY, _MOST_LINKS, _MOST_LOOKED_AT = 2**30, 250_000, 2000


class Unprotected(Exception):
    """A change that would reach the user's own files. Its arguments are the path and why."""


class Workspace:
    """The places that a trial writes to.

    Args:
        folder: The trial's folder.
        project: None runs the command in `start` itself.
        start: The folder that the sweep was started in.
        is_watched: Whether the command asks before each change.
    """

    def __init__(self, folder: TrialFolder, project: Project | None, start: Path, is_watched: bool) -> None:
        self.project, self.is_watched = project, is_watched
        self.scratch, self.files = folder.work.resolve(), folder.files.resolve()
        self._tree, self.logged = self.scratch / "tree", self.scratch / "logged"
        self.cwd = self._tree / project.root.relative_to(project.base) if project else start
        # Where an output's name starts from, by the kind of its place.
        self.roots = {"folder": str(self.files)} | ({"work": str(self.cwd)} if project else {})
        self._own = (f"{self.files}/", f"{self._tree}/")
        self._data = {*project.data} if project else set()
        self._allowed: set[str] = set()
        self._given: set[str] = set()
        self._looked_at: dict[str, Version | None] = {}

    @property
    def watched(self) -> list[str]:
        """The places under which the command must ask."""
        around = [str(self._tree), str(self.project.root), *self._data, *self._given] if self.project else []
        return [str(self.files), *around] if self.is_watched else []

    def build(self) -> None:
        """Starts from nothing: what an earlier attempt has left may be half written."""
        for folder in (self.scratch, self.files):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
        if self.project:
            _copy_tree(str(self.project.tree), str(self._tree), self.is_watched)
            for path in self.project.shared if not self.is_watched else ():
                if not os.path.splitext(path)[1] and not os.path.exists(path):
                    os.makedirs(path, exist_ok=True)  # the command's own mkdir would fail on the link

    def clear(self) -> None:
        """The driver would do so too, but it would keep all other trials waiting meanwhile."""
        shutil.rmtree(self._tree, ignore_errors=True)

    def allow(self, words: Iterable[str], variables: Iterable[str]) -> None:
        """An absolute path that the user has given the command is meant to be written to in place."""
        root = self.project.root if self.project else self.cwd

        def paths_in(texts: Iterable[str]) -> set[str]:
            paths = (path for text in texts if (path := text.rpartition("=")[2]).startswith("/"))
            return {path for path in map(os.path.realpath, paths) if not root.is_relative_to(path)}

        self._given = paths_in(words)
        self._allowed = self._given | paths_in(variables)

    def claim(self, path: str, identity: str, claims: Path) -> None:
        """For a file that is replaced or removed in place. An empty one, such as a lock, belongs to no trial.

        Args:
            path: The file.
            identity: The training's.
            claims: Where the trials of this machine say who wrote which file last.

        Raises:
            Unprotected: Another trial has written it, and might lose its model or read this one's.
        """
        claim = claims / f"written-{hashlib.sha256(os.fsencode(path)).hexdigest()}"
        writer = claim.read_text("utf-8") if claim.exists() else ""
        if writer not in ("", identity) and os.path.isfile(path) and os.path.getsize(path):
            given = next((one for one in self._given if path.startswith(f"{one}/")), path)
            why = f"Another trial has written {os.path.basename(path)} there"
            raise Unprotected(given, f"{why}. With a relative path, each would have its own")
        claims.mkdir(exist_ok=True)
        claim.write_text(identity, "utf-8")

    def pinned(self, path: str) -> Path:
        """A path in the workspace, as it was at the launch."""
        is_inside = self.project and path.startswith(self._own[1])
        return (
            self.project.tree / path.removeprefix(self._own[1]) if self.project and is_inside else Path(path)
        )

    def write(self, path: str, content: bytes) -> None:
        new = self.scratch / f"new-{os.getpid()}"
        new.write_bytes(content)
        new.replace(path)

    def inside(self, path: str) -> str:
        """Where the trial has a path of the project, or the path itself if that lies elsewhere."""
        if self.project and os.path.isabs(path) and Path(path).is_relative_to(self.project.root):
            return str(self.cwd / Path(path).relative_to(self.project.root))
        return path

    def name_of(self, path: str) -> tuple[str, str] | None:
        """The root and the relative name of an output. None for a path that is not the trial's own."""
        if not path.startswith(self._own):
            return None
        root = "folder" if path.startswith(self._own[0]) else "work"
        return root, os.path.relpath(path, self.roots[root])

    def is_shared(self, path: str) -> bool:
        shared = self.project.shared if self.project else ()
        return any(path == one or path.startswith(f"{one}/") for one in shared)

    def make_own(self, path: str, kind: str) -> str:
        """Makes sure that this change will affect no other trial, and returns the path that it will reach.

        Raises:
            Unprotected: It would reach the user's data.
        """
        opens = kind in ("truncate", "append", "update")
        real = os.path.realpath(path)
        if self.is_shared(real) and (opens or kind != "remove" or not os.path.islink(path)):
            return real
        current, parts = "/", [part for part in path.split("/") if part not in ("", ".")]
        for count, part in enumerate(parts, 1):
            current = os.path.normpath(os.path.join(current, part))
            if (opens or count < len(parts)) and os.path.islink(current):
                current = self._follow(current, keep=kind != "truncate")
        if f"{current}/".startswith(self._own):
            return current
        places = {*map(str, (current, *Path(current).parents))}
        if places & self._data and not places & self._allowed:
            raise Unprotected(current, "It is reached by its real path, so it cannot become the trial's own")
        return current

    def enter(self, path: str) -> None:
        """Keeps a command that enters a linked folder inside its own. A huge one is entered in place."""
        if os.path.isdir(path):
            with contextlib.suppress(Unprotected):
                self.make_own(path, "update")
            self.guard(path)

    def guard(self, link: str) -> None:
        """The command has learnt where a link leads. So a write there may be meant for its own folder."""
        target = os.path.realpath(link)
        is_ours = os.path.normpath(link).startswith(self._own[1]) and not f"{target}/".startswith(self._own)
        if is_ours and os.path.basename(target) != ".git":
            self._data.add(target)

    def unshare(self, path: str, keep: bool) -> None:
        """Gives a file an inode of its own, so that the other names of its old one keep their content."""
        with contextlib.suppress(FileNotFoundError):
            if os.path.isfile(path) and os.stat(path).st_nlink > 1:
                self._replace_file(path, path, keep)

    def outputs(self) -> Iterator[str]:
        """All files in the trial's places. Links to the user's are not among them."""
        for top in (self.files, self._tree):
            for folder, inner, names in os.walk(top):
                inner[:] = [name for name in inner if name != "__pycache__"]
                yield from (f"{folder}/{name}" for name in names if not os.path.islink(f"{folder}/{name}"))

    def changed_data(self) -> str | None:
        """A path of the user's that has changed since the first call. It looks at those nearest the top."""
        if not self._looked_at:
            paths = (path for path in _top_down(sorted(self._data)) if not self.is_shared(path))
            self._looked_at = {path: _version(path) for path in itertools.islice(paths, _MOST_LOOKED_AT)}
        changed = [path for path, version in self._looked_at.items() if _version(path) != version]
        for folder in filter(os.path.isdir, changed):
            inside = (f"{folder}/{name}" for name in os.listdir(folder) if name != "__pycache__")
            return max(inside, key=lambda path: os.lstat(path).st_mtime, default=folder)
        return next(iter(changed), None)

    def _follow(self, link: str, keep: bool) -> str:
        """Where a path goes on after a link. One from the trial to the user's files is replaced."""
        target = os.path.realpath(link)
        if not link.startswith(self._own[1]) or self.is_shared(target):
            return target
        step = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
        if target.startswith(self._own) or step.startswith(self._own):
            return self.make_own(step, "update" if keep else "truncate")
        if os.path.isdir(target):
            self._replace_folder(link, target)
        elif os.path.isfile(target):
            if keep and os.path.getsize(target) > _LARGEST_COPY:
                raise Unprotected(target, "It is too large to be copied for each trial")
            self._replace_file(link, target, keep)
        elif os.path.exists(target):  # such as a device
            return target
        else:
            os.unlink(link)
        return link

    def _replace_file(self, path: str, source: str, keep: bool) -> None:
        new = self.scratch / f"new-{os.getpid()}"
        shutil.copyfile(source, new) if keep else new.write_bytes(b"")
        shutil.copymode(source, new)
        new.replace(path)

    def _replace_folder(self, link: str, source: str) -> None:
        """All of its folders become real ones, since `os.walk` would not enter a link among them."""
        new, count = f"{self.scratch}/new-{os.getpid()}", 0
        for folder, inner, names in os.walk(source):
            copy = new + folder.removeprefix(source)
            os.mkdir(copy)
            paths = {name: f"{folder}/{name}" for name in inner}
            linked = [name for name, path in paths.items() if os.path.islink(path) or self.is_shared(path)]
            inner[:] = [name for name in inner if name not in linked and paths[name] != str(self.scratch)]
            if (count := count + len(names)) > _MOST_LINKS:
                shutil.rmtree(new)
                raise Unprotected(source, "It has too many files to be mirrored for each trial")
            for name in names + linked:
                os.symlink(f"{folder}/{name}", f"{copy}/{name}")
        os.unlink(link)
        os.rename(new, link)


def make_shared(path: str, source: str | None) -> int:
    """Makes the change that the command would have made to a shared path, had it not been a link."""
    try:
        os.makedirs(path) if source is None else shutil.move(source, path)
    except FileExistsError:
        pass  # another trial was first, just after this one had looked
    except OSError as error:
        return error.errno or errno.EIO
    return 0


def _copy_tree(source: str, target: str, with_links: bool) -> None:
    os.mkdir(target)
    with os.scandir(source) as entries:
        for entry in entries:
            copy = f"{target}/{entry.name}"
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), copy)
            elif entry.is_dir():
                _copy_tree(entry.path, copy, with_links)
            else:
                (link_or_copy if with_links else shutil.copy2)(entry.path, copy)


def _top_down(paths: list[str]) -> Iterator[str]:
    pending = deque(paths)
    while pending:
        yield (path := pending.popleft())
        with contextlib.suppress(OSError), os.scandir(path) as entries:
            inside = (entry.path for entry in entries if entry.name != "__pycache__")
            pending += itertools.islice(inside, _MOST_LOOKED_AT // 10)


def _version(path: str) -> Version | None:
    with contextlib.suppress(OSError):
        return Version.of(Path(path))
    return None
