"""Keeps the versions of a command's files that a trial needs: the newest, and those of its best evaluation.

A version is a hard link in `saved/`, so it costs no copy. It stays as it is, because a watched command gets
a new inode before it overwrites a file. Unwatched, the files are looked at now and then, and copied.
"""

import contextlib
import os
import shutil
import stat
import time
import uuid
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tune.protocol.messages import FilesSaved
from tune.script.process import Change
from tune.script.timeline import Habit, Mark, Save, Timeline
from tune.script.workspace import Workspace
from tune.storage import script_files
from tune.storage.layout import TrialFolder
from tune.storage.script_files import Index, SavedFile, kind_of
from tune.system.files import Version, link_or_copy

# A checkpoint of several files counts as whole after a pause, which grows with the epoch and with its size.
_QUIET_SECONDS, _QUIET_SHARE, _QUIET_BYTES_PER_SECOND, _LONGEST_QUIET = 0.05, 0.02, 2e8, 30.0
_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_APPEAR = 0.25, 1.0
# A file that is rewritten so often with no pause shows progress, and is no checkpoint.
_REWRITES_OF_A_LOG = 10
# For a log that is late: how many replaced batches wait for its evaluations, and beyond those how many bytes.
_LATE_BATCHES, _LATE_BYTES = 3, 2**26
_LARGE_BYTES, _SAMPLE_BYTES = 5 * 2**20, 2**16


@dataclass
class _Touch:
    """A path that may have changed."""

    asked: float
    handled: float
    process: int | None = None
    is_log: bool = False


@dataclass(eq=False)
class _Kept:
    file: SavedFile
    seen: Version | None = None
    # None for a log, and for what an earlier attempt has saved.
    save: Save | None = None


class Saver:
    """One rank's files.

    Args:
        folder: The trial's folder.
        workspace: Where the command writes.
        rank: Names the index.
        on_saved: Is told after each new index.
        is_late: Whether evaluations are heard of only some time after they were made.
        mirrors: Whether relative paths are shown in `files/` at once, and not only in the end.
        resumes: Whether the command can go on from these files.
    """

    def __init__(
        self,
        folder: TrialFolder,
        workspace: Workspace,
        rank: int,
        on_saved: Callable[[FilesSaved], None],
        is_late: bool,
        mirrors: bool,
        resumes: bool,
    ) -> None:
        self._folder, self._workspace, self._rank, self._on_saved = folder, workspace, rank, on_saved
        self._is_late, self._mirrors = is_late, mirrors and workspace.is_watched
        self.timeline = Timeline(time.time(), workspace.is_watched)
        self.index = Index()
        self._kept: list[_Kept] = []
        self._current: dict[str, _Kept] = {}
        self._touched: dict[str, _Touch] = {}
        self._rewrites: Counter[str] = Counter()
        self._batch, self._largest = 0, (0, 0)
        # The path that was last begun, unless it is a log, and when anything last was.
        self._newest: str | None = None
        self.last_change = 0.0
        self._looked: dict[str, Version] = {}
        self._next_look = 0.0
        # The positions of the latest evaluation, and of the latest that has given an epoch its value.
        self._latest: int | None = None
        self._decided = -1
        self._unlisted: list[str] = []
        self._resumes, self._is_behind = resumes, False

    @property
    def is_busy(self) -> bool:
        """Whether the command is in the middle of saving."""
        return self._newest is not None

    def restore(self, indexes: Collection[Index]) -> None:
        """Puts the newest version of each file back where the command had it."""
        for root, name in (folder for index in indexes for folder in index.folders):
            os.makedirs(
                self._workspace.make_own(f"{self._workspace.roots[root]}/{name}", "mkdir"), exist_ok=True
            )
        for file in (file for index in indexes for file in index.files):
            if file.is_current and file.root in self._workspace.roots:
                path = self._workspace.make_own(self._path_of(file), "create")
                script_files.place(self._folder, file, Path(path), as_copy=not self._workspace.is_watched)
                self._mirror(file)

    def go_on_from(self, index: Index) -> None:
        self.index, self._kept = index, [_Kept(replace(file)) for file in index.files]
        self.timeline.go_on_with({kind: Habit(**habit) for kind, habit in index.habits.items()})
        self._current = {self._path_of(kept.file): kept for kept in self._kept if kept.file.is_current}
        for path, kept in self._current.items():
            with contextlib.suppress(OSError):
                kept.seen = Version.of(Path(path))
        self._largest = self._largest_file()

    def add_log(self, path: str) -> None:
        """For a file that is none of the command's checkpoints."""
        self._touched[path] = _Touch(time.time(), time.time(), is_log=True)

    def before_folder(self, root: str, name: str) -> None:
        """A resume gets back the set-up's folders. An empty one with a number might pass for a checkpoint."""
        self.last_change = time.time()
        if self._latest is None and kind_of(name) == name and [root, name] not in self.index.folders[:1000]:
            self.index.folders.append([root, name])

    def before(self, change: Change, path: str, source: str | None) -> None:
        """Gets ready for a change to the trial's own files. The command waits meanwhile."""
        paths = [path, *filter(None, [source])]
        if source and os.path.isdir(source) and not os.path.islink(source):
            inside = [f"{top}/{name}" for top, _, names in os.walk(source) for name in names]
            paths = [*inside, *(path + one.removeprefix(source) for one in inside)]
        touch = self._touched.get(path)
        if change.kind in ("truncate", "rename") and os.path.isfile(path) and os.path.getsize(path):
            self._rewrites[path] += 1
            if touch and not touch.is_log:
                self._take()
        is_log = change.kind == "append" or self._rewrites[path] > _REWRITES_OF_A_LOG
        if source and (moved := self._current.get(source)) and not moved.file.is_log:
            if moved.save and self.timeline.is_newest(moved.save):  # a temporary name
                moved.save, moved.file.saved_with = None, None
            else:  # an older checkpoint that makes way
                is_log = True
        if change.kind == "truncate":
            self._workspace.unshare(path, keep=False)
        elif change.kind in ("update", "append"):
            self._detach(path)
        for one in paths:
            earlier = self._touched.get(one.replace(path, source, 1) if source else one)
            asked = earlier.asked if earlier and not earlier.is_log else change.time
            self._touched[one] = _Touch(asked, time.time(), change.process, is_log)
        if not is_log:
            self._newest, self.last_change = path, time.time()

    def look(self, is_over: bool = False) -> list[str] | None:
        """For a command that is not watched: the paths that have changed. None if no look is due."""
        if not is_over and time.time() < self._next_look:
            return None
        now, began = {}, time.time()
        for path in self._workspace.outputs():
            with contextlib.suppress(OSError):
                now[path] = Version.of(Path(path))
        is_first, before, self._looked = not self._next_look, self._looked, now
        self._next_look = time.time() + max(_SECONDS_BETWEEN_LOOKS, 10 * (time.time() - began))
        changed = [] if is_first else [path for path in now | before if now.get(path) != before.get(path)]
        for path in changed:
            when = now[path].changed / 1e9 if path in now else began
            has_grown = path in now and path in before and now[path].size > before[path].size > 0
            self._rewrites[path] = self._rewrites[path] + 1 if has_grown else 0
            self._touched[path] = _Touch(when, when, is_log=self._rewrites[path] > _REWRITES_OF_A_LOG)
            if not self._touched[path].is_log:
                self._newest, self.last_change = path, self._next_look
        return [*now] if is_first else changed

    def mark(self, mark: Mark) -> None:
        """What was saved before an evaluation is whole by then."""
        if self._latest is None:
            self._forget_from(mark.evaluated.position)
        self._latest = mark.evaluated.position
        self.timeline.add_mark(mark)
        is_due = self.is_busy or self._is_behind or any(path not in self._current for path in self._touched)
        if self._workspace.is_watched and is_due and not (self.is_busy and self.last_change > mark.time):
            self.commit()

    def want(self, epoch: int, position: int) -> None:
        """Notes which evaluation has given an epoch its value."""
        self.index.scored[epoch] = self._decided = position

    def keep_only(self, best: int | None, reported: int) -> None:
        """Of the epochs up to the reported one, only the best needs its files."""
        self.index.scored = {
            e: position for e, position in self.index.scored.items() if e == best or e > reported
        }

    def list_evaluations_in(self, name: str) -> None:
        self._unlisted += filter(None, [self.index.evaluations])
        self.index.evaluations = name

    def settle(self) -> None:
        """Commits once the command has paused in its saving."""
        if self._newest is None:
            return
        size, last = 0, self.last_change
        if time.time() - last < _QUIET_SECONDS or self._is_open(
            self._newest, self._touched.get(self._newest)
        ):
            return
        for path in (path for path, touch in self._touched.items() if not touch.is_log):
            with contextlib.suppress(OSError):
                size += os.path.getsize(path)
        with contextlib.suppress(OSError):
            last = max(last, min(time.time(), os.path.getmtime(self._newest)))
        quiet = _QUIET_SECONDS + _QUIET_SHARE * self.timeline.epoch_seconds + size / _QUIET_BYTES_PER_SECOND
        if time.time() - last >= min(quiet, _LONGEST_QUIET):
            self.commit()

    def finish(self, is_whole: bool, has_exited: bool) -> None:
        """Once the command is gone. Unless it has left its files whole, the last commit's stand."""
        if not self._workspace.is_watched:
            self.look(is_over=True)
        unsure = self.is_busy and not is_whole
        self._touched = {path: touch for path, touch in self._touched.items() if touch.is_log or not unsure}
        for path, kept in self._current.items():  # a log has grown, or another rank has removed a file
            if kept.file.root != "mlflow" and (kept.file.is_log or not unsure):
                self._touched.setdefault(path, _Touch(time.time(), time.time(), is_log=kept.file.is_log))
        for file in self._workspace.logged.rglob("*"):
            self.add_log(str(file))
        self._take(is_over=True)
        if has_exited:
            self.timeline.close()
        self.commit()

    def commit(self) -> None:
        """Writes an index of the files as they are now, and drops the versions that it does not need."""
        self._take()
        self._newest = None
        if self._workspace.is_watched:
            self._rewrites = Counter(
                {path: n for path, n in self._rewrites.items() if n > _REWRITES_OF_A_LOG}
            )
        if not (self._kept or self.index.files):
            return
        dropped = self._prune() + self._unlisted
        # To go on from a checkpoint that has yet to be evaluated would lose that epoch's value.
        self._is_behind = self._resumes and self.timeline.awaits_evaluation()
        files = [replace(kept.file) for kept in self._kept]
        if self._is_behind:
            earlier = [file for file in self.index.files if not file.is_log]
            paths = {*map(self._path_of, earlier)}
            files = earlier + [file for file in files if file.is_log and self._path_of(file) not in paths]
        self.index.files, listed = files, {file.stored for file in files}
        self.index.habits = {kind: asdict(habit) for kind, habit in self.timeline.habits.items()}
        script_files.write_index(self._folder, self._rank, self.index)
        self._unlisted = [stored for stored in dropped if stored in listed]
        for stored in {*dropped} - listed:
            (self._folder.saved / stored).unlink(missing_ok=True)
        largest = self._largest
        self._largest = largest if self._is_behind else self._largest_file()
        is_checkpoint = largest[0] > 0 or self._largest[0] > _SAMPLE_BYTES
        self._on_saved(FilesSaved(is_progress=self._largest != largest and is_checkpoint))

    def downloads(self) -> tuple[tuple[str, int, int], ...]:
        """What is large among the files that it wrote before training: the path, the size and a checksum."""
        by_top = defaultdict(list)
        for kept in self._current.values():
            if (
                kept.file.root == "work"
                and kept.file.stored
                and kept.file.is_general
                and not kept.file.is_log
            ):
                by_top[kept.file.path.partition("/")[0]].append(kept.file)
        found = []
        for files in by_top.values():
            large = sorted(
                [file for file in files if file.size >= _LARGE_BYTES] or files, key=lambda f: f.name
            )
            if (size := sum(file.size for file in large)) >= _LARGE_BYTES:
                names = [os.path.dirname(file.name) or file.name for file in large]
                sums = [_checksum(self._folder.saved / str(file.stored)) for file in large[:20]]
                found.append((os.path.commonpath(names), size, zlib.crc32(str(sums).encode())))
        return tuple(found)

    def _detach(self, path: str) -> None:
        """Before a change in place. The file keeps its inode, since the command may have it open already."""
        if not os.path.isfile(path) or (status := os.stat(path)).st_nlink == 1:
            return
        sharing = [kept for kept in self._kept if kept.seen and kept.seen.inode == status.st_ino]
        if not sharing and path not in self._current:
            self._workspace.unshare(path, keep=True)  # it is the pinned project's
        for kept in (kept for kept in sharing if not kept.file.is_log):
            self._workspace.unshare(str(self._folder.saved / str(kept.file.stored)), keep=True)
            kept.seen = None

    def _take(self, is_over: bool = False) -> None:
        """Makes a version of each touched file that is new."""
        self._batch += 1
        saves = []
        for path, touch in [*self._touched.items()]:
            is_open = not is_over and self._is_open(path, touch)
            has_content = self._take_one(path, touch, is_open)
            kept = self._current.get(path)
            # The call that was let through may not have been made yet.
            if not is_open and (has_content or is_over or time.time() - touch.handled > _SECONDS_TO_APPEAR):
                del self._touched[path]
            if kept and has_content and not is_open and kept.file.is_log and not touch.is_log:
                ended = max(touch.handled, kept.file.modified / 1e9)
                kept.file.is_log = False
                kept.save = Save(kind_of(kept.file.path), self._batch, touch.handled, touch.asked, ended)
                saves.append(kept.save)
        quiet, previous = _QUIET_SECONDS + _QUIET_SHARE * self.timeline.epoch_seconds, None
        for save in sorted(saves, key=lambda save: save.time):
            if previous and save.began - previous.ended < quiet:
                save.began = previous.began
            self.timeline.add_save(previous := save)

    def _take_one(self, path: str, touch: _Touch, is_open: bool) -> bool:
        """Returns whether the path has content. A new version is a log until it is known to be whole."""
        old, target = self._current.get(path), None
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            status = None
        if status and stat.S_ISLNK(status.st_mode):
            target = os.readlink(path)
            if os.path.isabs(target) and self._workspace.name_of(target):
                target = os.path.relpath(target, os.path.dirname(path))
            status = status if not os.path.isabs(target) and not target.startswith("../" * 2) else None
        if status is None or not (target or stat.S_ISREG(status.st_mode)):
            self._retire(path)
            return False
        seen = Version(status.st_ino, status.st_size, status.st_mtime_ns)
        if old and (seen == old.seen or (is_open and not old.file.is_log)):
            return bool(seen.size)
        if not (old and old.seen and old.seen.inode == seen.inode and self._workspace.is_watched):
            named = self._workspace.name_of(path) or ("mlflow", os.path.relpath(path, self._workspace.logged))
            file = SavedFile(*named, None if target else uuid.uuid4().hex[:16], target=target, is_log=True)
            try:
                if file.stored:
                    store = link_or_copy if self._workspace.is_watched else shutil.copy2
                    store(path, self._folder.saved / file.stored)
            except FileNotFoundError:
                return False
            self._retire(path)
            self._kept.append(old := self._current.setdefault(path, _Kept(file)))
        old.seen, old.file.size, old.file.modified = seen, seen.size, seen.changed
        self._mirror(old.file)
        return bool(seen.size)

    def _retire(self, path: str) -> None:
        if kept := self._current.pop(path, None):
            kept.file.is_current = False
            self._mirror(kept.file)

    def _mirror(self, file: SavedFile) -> None:
        if self._mirrors and file.root == "work":
            with contextlib.suppress(OSError):  # a folder has become a file, or the reverse
                if file.is_current:
                    script_files.place(self._folder, file, self._folder.files / file.path)
                else:
                    (self._folder.files / file.path).unlink()

    def _prune(self) -> list[str]:
        """Settles which evaluation each version is of. Returns the names in `saved/` that are of no use."""
        self.timeline.place()
        # An epoch's value is known up to two evaluations after its own.
        recent = range(max(self._decided + 1, (self._latest or 0) - 2), (self._latest or 0) + 1)
        wanted, set_up = {*self.index.scored.values(), *recent}, dict[str, bool]()
        needed, late_bytes = [], 0
        for kept in reversed(self._kept):
            file, save, kind = kept.file, kept.save, kind_of(kept.file.path)
            if kind not in set_up:
                set_up[kind] = not file.is_log and self.timeline.is_of_set_up(kind)
            file.is_general = file.is_log or set_up[kind]
            near = [file.saved_with]
            if save:
                file.saved_with = self.timeline.saved_with(save)
                file.saved_after = save.before and save.before.evaluated
                near = [file.saved_with, file.saved_after if save.is_first else None]
                near.append(save.after.evaluated if save.after and save.is_last else None)
            is_needed = file.is_current or any(one and one.position in wanted for one in near)
            if save and not is_needed and self._is_late and save.after is None:
                late_bytes += max(file.size, 2**16)
                is_needed = self._batch - save.batch <= 2 * _LATE_BATCHES or late_bytes <= _LATE_BYTES
            needed += [kept] if is_needed else []
        dropped = {*self._kept} - {*needed}
        self._kept = needed[::-1]
        return [kept.file.stored for kept in dropped if kept.file.stored]

    def _forget_from(self, position: int) -> None:
        """A resumed command makes these evaluations again, so its earlier files are not theirs."""
        for file in (kept.file for kept in self._kept if kept.save is None):
            if file.saved_with and file.saved_with.position >= position + file.is_current:
                file.saved_with = None

    def _path_of(self, file: SavedFile) -> str:
        return os.path.normpath(f"{self._workspace.roots.get(file.root, self._workspace.logged)}/{file.name}")

    def _largest_file(self) -> tuple[int, int]:
        """Its size and checksum."""
        files = (kept.file for kept in self._current.values() if kept.file.stored and not kept.file.is_log)
        largest = max(files, key=lambda file: (file.size, file.modified), default=None)
        return (largest.size, _checksum(self._folder.saved / str(largest.stored))) if largest else (0, 0)

    def _is_open(self, path: str, touch: _Touch | None) -> bool:
        """Whether the process that opened the file still has it."""
        with contextlib.suppress(OSError):
            for name in os.listdir(folder := f"/proc/{touch.process}/fd") if touch and touch.process else ():
                with contextlib.suppress(OSError):
                    if os.readlink(f"{folder}/{name}") == path:
                        return True
        return False


def _checksum(path: Path) -> int:
    """Of a file's two ends. A zip file, such as torch's, has the checksums of its parts at its end."""
    with path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
        file.seek(max(0, path.stat().st_size - _SAMPLE_BYTES))
        return zlib.crc32(start + file.read())
