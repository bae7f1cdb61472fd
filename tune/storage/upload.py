"""Writes a sweep to its bucket on a thread: checkpoints, then the events that name them, then the rest."""

import contextlib
import itertools
import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from tune.storage.bucket.download import fetch, segments_folder
from tune.storage.bucket.lease import Lease
from tune.storage.bucket.store import Store, StoreError
from tune.storage.events import Event, Launched
from tune.storage.integrity import has_right_checksums
from tune.storage.journal import encode
from tune.storage.layout import REMOVED, WORK, SweepFolder, TrialFolder, is_our_weights, is_working_checkpoint
from tune.storage.record import Record
from tune.storage.script_files import is_index
from tune.system.files import PARTIAL_SUFFIX, Version, versions_in

# Bounds the requests that a reader makes.
_MOST_SEGMENTS = 200
_DELETIONS_AT_ONCE = 8

_CHECK_OF_RERUNS = SweepFolder(SweepFolder(Path()).reruns).resume_check.parts


class Staged(NamedTuple):
    """A file as it was when it joined a batch."""

    content: Path
    version: Version
    # For a named checkpoint, such as best.pt, its path under its epoch's number.
    numbered: Path | None = None


@dataclass
class Batch:
    """The step from one true state of a sweep to a later one.

    The states between are never uploaded, so a slow bucket gets fewer checkpoints, and no queue grows.
    """

    events: list[Event] = field(default_factory=list)
    files: dict[Path, Staged] = field(default_factory=dict)
    deleted: set[Path] = field(default_factory=set)
    # The results of trials that went on, such as best.pt. They would be taken for those of the later epochs.
    withdrawn: set[Path] = field(default_factory=set)
    # Afterwards the bucket is to hold an ordinary sweep folder, with its journal in one piece.
    whole: bool = False

    def __bool__(self) -> bool:
        return any(vars(self).values())


class Staging:
    """Builds the next batch. Its files stay as they are, even if the originals are changed or deleted."""

    def __init__(self, folder: SweepFolder, held: Mapping[Path, Version]) -> None:
        self.batch, self._folder = Batch(), folder
        self._place, self._names = folder.path / ".uploads", itertools.count()
        # What the bucket will hold after this batch.
        self._known = dict(held)

    def take(self) -> Batch:
        batch, self.batch = self.batch, Batch()
        return batch

    def add(self, paths: Iterable[Path], numbered: Path | None = None) -> None:
        """Stages those that are new or changed."""
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                version, known = Version.of(path), self._known.get(path)
                # A frozen tensor is named for its content, so one that is written again is the same.
                if known is None or (known != version and path.parent != self._folder.frozen):
                    staged = Staged(self._set_aside(path), version, numbered)
                    self._unstage(path)
                    self.batch.files[path] = staged
                    self.batch.deleted.discard(path)
                    self._known[path] = version

    def drop_missing(self, folder: Path) -> None:
        for path in self._known_in(folder):
            if not path.exists():
                self._forget(path, self.batch.deleted)

    def sync(self, folder: Path) -> None:
        self.add(
            filter(self._is_shared, versions_in(folder, without=(WORK, REMOVED, self._folder.project.name)))
        )
        self.drop_missing(folder)

    def withdraw(self, trial: TrialFolder) -> None:
        for path in self._known_in(trial.path):
            is_named = path.parent == trial.path and path.suffix == ".pt"
            if is_named or path == trial.metrics or path.is_relative_to(trial.adapter):
                self._forget(path, self.batch.withdrawn)

    def clear(self) -> None:
        shutil.rmtree(self._place, ignore_errors=True)

    def _set_aside(self, path: Path) -> Path:
        self._place.mkdir(exist_ok=True)
        content = self._place / str(next(self._names))
        # Our checkpoints are never changed in place, so they need no copy. A trainable's own files may be.
        parts = path.relative_to(self._folder.path).parts
        if (path.suffix == ".pt" or "saved" in parts) and "files" not in parts:
            with contextlib.suppress(OSError):  # a file system without hard links
                os.link(path, content)
                return content
        return shutil.copyfile(path, content)

    def _forget(self, path: Path, into: set[Path]) -> None:
        into.add(path)
        del self._known[path]
        self._unstage(path)

    def _unstage(self, path: Path) -> None:
        if staged := self.batch.files.pop(path, None):
            staged.content.unlink()

    def _known_in(self, folder: Path) -> list[Path]:
        prefix = f"{folder}{os.sep}"  # many times faster than `is_relative_to`, and this runs each epoch
        return [path for path in self._known if str(path).startswith(prefix)]

    def _is_shared(self, path: Path) -> bool:
        parts = path.relative_to(self._folder.path).parts
        hidden = parts[0].startswith(".") or parts[:2] == _CHECK_OF_RERUNS
        return not (hidden or path == self._folder.journal or path.suffix == PARTIAL_SUFFIX)


class Uploader:
    """Keeps the bucket in step with the local copy, one batch after another.

    It tracks what the bucket holds, since nobody else writes there. Events that have reached the bucket are
    appended to the journal of `record`, which must be set before any is staged.
    """

    def __init__(self, store: Store, lease: Lease, new: bool) -> None:
        self._store, self._lease, self._folder = store, lease, SweepFolder(store.root)
        self.record: Record
        self._segments, stored = ([], []) if new else fetch(store)
        self._held = {path: Version.of(path) for path in stored}
        self._staging = Staging(self._folder, self._held)
        # The batch that is being uploaded, or whose upload has failed.
        self._current: Batch | None = None
        self._error: Exception | None = None
        self._over = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, name="upload", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Gives up what was not flushed. The object under way must arrive while the lease is still held."""
        with self._changed:
            self._over = True
            self._changed.notify_all()
        self._thread.join()
        self._staging.clear()

    @property
    def is_behind(self) -> bool:
        return self._current is not None or bool(self._staging.batch)

    @contextlib.contextmanager
    def staging(self) -> Iterator[Staging]:
        """All that is staged meanwhile goes into one batch. Raises the error of an earlier upload."""
        with self._changed:
            if self._error is not None:
                raise self._error
            self._changed.notify_all()
            yield self._staging

    def flush(self) -> None:
        """Waits until the bucket has everything. One that has failed before is tried once more."""
        with self._changed:
            if isinstance(self._error, StoreError):
                self._error = None
                self._changed.notify_all()
            self._changed.wait_for(lambda: self._error or not self.is_behind)
            if self._error is not None:
                raise self._error

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._over or (self.is_behind and not self._error))
                if self._over:
                    return
                if self._current is None:
                    self._current = self._staging.take()
                batch, failure = self._current, None
            try:
                self._upload(batch)
            except Exception as error:
                failure = error
            with self._changed:
                self._current, self._error = batch if failure else None, failure
                self._changed.notify_all()

    def _upload(self, batch: Batch) -> None:
        """Cut off after any request, it leaves a bucket that can be resumed. It can be repeated."""
        folder, files = self._folder, batch.files
        if any(isinstance(event, Launched) for event in batch.events):
            self._check()
            self._store.upload(folder.journal)
            # The header comes last, for it is what makes the folder a sweep's.
            self._send((path, files[path]) for path in (folder.space, folder.header) if path in files)
        self._delete(batch.withdrawn)
        self._send((path, staged) for path, staged in files.items() if self._is_weights(path))
        if batch.events:
            # Until they are there, a name such as best.pt would stand for an earlier epoch.
            self._send((staged.numbered, staged) for staged in files.values() if staged.numbered)
        self._send((path, staged) for path, staged in files.items() if self._is_needed_by_events(path))
        self._append(batch)
        self._send(files.items())
        self._delete(batch.deleted)
        if batch.whole or len(self._segments) >= _MOST_SEGMENTS:
            self._join_segments()
        for staged in files.values():
            staged.content.unlink()

    def _is_weights(self, path: Path) -> bool:
        """They take longest, so they go first. A trainable's own files are then only briefly ahead."""
        is_saved = path.parent.name == "saved" and not is_index(path)
        return path.parent == self._folder.frozen or is_working_checkpoint(path) or is_saved

    def _is_needed_by_events(self, path: Path) -> bool:
        folder = self._folder
        if not path.is_relative_to(folder.trials):
            # The reruns' journal is an ordinary file, which must follow theirs.
            return path.is_relative_to(SweepFolder(folder.reruns).trials)
        trial = TrialFolder(folder.trials / path.relative_to(folder.trials).parts[0])
        if path.is_relative_to(trial.repeats):
            trial = TrialFolder(trial.repeats / path.relative_to(trial.repeats).parts[0])
        return path == trial.frozen_list or path.is_relative_to(trial.files)

    def _append(self, batch: Batch) -> None:
        if batch.events:
            segment = segments_folder(self._folder.path) / f"{self.record.journal.length:012d}.jsonl"
            self._check()
            self._store.write(segment, b"".join(map(encode, batch.events)))
            self._segments.append(segment)
            self.record.journal.append(batch.events)
            batch.events = []

    def _join_segments(self) -> None:
        if self._segments:
            self._check()
            self._store.upload(self._folder.journal)
            with ThreadPoolExecutor(_DELETIONS_AT_ONCE) as pool:
                list(pool.map(self._store.delete, self._segments))
            self._segments.clear()

    def _send(self, files: Iterable[tuple[Path, Staged]]) -> None:
        for path, (content, version, _) in files:
            if self._held.get(path) != version:
                self._check()
                if is_our_weights(path) and not has_right_checksums(content):
                    continue  # it counts as lost, and must not take the place of a sound copy
                if not self._copy_in_bucket(path, version):
                    self._store.upload(path, content)
                self._held[path] = version

    def _copy_in_bucket(self, path: Path, version: Version) -> bool:
        """best.pt is a second name for an epoch's checkpoint, which need not be uploaded again."""
        duplicates = (other for other, held in self._held.items() if held == version)
        with contextlib.suppress(StoreError):  # too large to copy in one request
            if path.suffix == ".pt" and (duplicate := next(duplicates, None)):
                self._store.copy(duplicate, path)
                return True
        return False

    def _delete(self, paths: set[Path]) -> None:
        # In reverse, so that frozen weights outlast the checkpoints that refer to them.
        for path in sorted(paths & self._held.keys(), reverse=True):
            self._check()
            self._store.delete(path)
            del self._held[path]
        paths.clear()

    def _check(self) -> None:
        if self._over:
            raise StoreError(f"{self._store.uri} has been given up.")
        self._lease.check()
