"""Collects what a bucket still lacks, while the local copy moves on. It makes no network call."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tune.storage.events import Event
from tune.storage.layout import SweepFolder, TrialFolder
from tune.system.files import PARTIAL_SUFFIX, Version, versions_in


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
        self.add(filter(self._is_shared, versions_in(folder)))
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
        if path.suffix == ".pt" and "files" not in path.relative_to(self._folder.path).parts:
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
        hidden = path.relative_to(self._folder.path).parts[0].startswith(".")
        return not (hidden or path == self._folder.journal or path.suffix == PARTIAL_SUFFIX)
