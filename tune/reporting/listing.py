"""The sweeps under an `output`, with each one's state, best score, age and size."""

import contextlib
import json
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path

from tune.analysis.choice import summary_of
from tune.errors import InputError
from tune.reporting import formatting, progress
from tune.storage.bucket.download import headers_under
from tune.storage.bucket.paths import uri_of
from tune.storage.bucket.store import Store, StoreError
from tune.storage.header import read_header
from tune.storage.layout import WORK, SweepFolder
from tune.storage.locks import is_held
from tune.storage.record import Record
from tune.storage.short_names import short_names

HEADINGS = ("name", "status", "trials", "best", "metric", "started", "size", "folder")


@dataclass(frozen=True)
class Entry:
    """One row of the list. `tune.list json=true` prints these fields."""

    name: str
    folder: str
    status: str
    bytes: int
    kind: str | None = None
    trials: int = 0
    score: float | None = None
    metric: str | None = None
    started: float | None = None
    # Why the status is `damaged`.
    error: str | None = None

    def cells(self) -> list[str]:
        age = "" if self.started is None else formatting.age(time.time() - self.started)
        shown = self.folder if "://" in self.folder else formatting.path(Path(self.folder))
        texts = [self.name, self.status, str(self.trials), formatting.score(self.score), self.metric or ""]
        return [formatting.printable(text) for text in (*texts, age, formatting.size(self.bytes), shown)]


class Listing:
    """Reads a sweep again only if it runs, or if its folder has changed."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._known: dict[Path, tuple[object, Entry]] = {}

    def entries(self) -> dict[Path, Entry]:
        """By their folders, the newest first."""
        names = short_names([header.parent for header in headers_under(self._root, depth=2)])
        found = {path: replace(self._entry(SweepFolder(path)), name=name) for path, name in names.items()}
        return dict(sorted(found.items(), key=lambda pair: (-(pair[1].started or 0), pair[0])))

    def _entry(self, folder: SweepFolder) -> Entry:
        place = uri_of(folder.path) or str(folder.path)
        try:
            if uri_of(folder.path) or is_held(folder.lock("driver")):
                return _read(folder, place)
            version = folder.path.stat().st_mtime_ns, folder.journal.stat().st_size
            if self._known.get(folder.path, [None])[0] != version:
                self._known[folder.path] = version, _read(folder, place)
            return self._known[folder.path][1]
        except (InputError, StoreError, OSError) as error:
            return Entry("", place, "damaged", bytes_in(folder.path), error=str(error))


def _read(folder: SweepFolder, place: str) -> Entry:
    header, store = read_header(folder), Store(folder.path) if uri_of(folder.path) else None
    size = sum(one.size for one in store.files(folder.path).values()) if store else bytes_in(folder.path)
    entry = Entry("", place, "", size, header.kind, started=header.launches[0].time)
    # The summary is far quicker to read than the journal, and is there whenever no driver is.
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        if not (is_held(folder.lock("driver")) or folder.reruns.exists()):
            return _with(
                entry, json.loads(store.read(folder.summary) if store else folder.summary.read_bytes())
            )
    record = Record.as_it_stands(place)
    return _with(entry, summary_of(record) | {"status": progress.status(record)})


def _with(entry: Entry, summary: dict) -> Entry:
    score, trials = summary["best"] and summary["best"]["score"], len(summary["trials"])
    return replace(entry, status=summary["status"], trials=trials, score=score, metric=summary["metric"])


def bytes_in(path: Path) -> int:
    """Of a file or a folder. A file with several names counts once, and no link is followed."""
    sizes, folders = {}, [str(path)]
    with contextlib.suppress(OSError):
        if not path.is_dir() or path.is_symlink():
            return path.lstat().st_size
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:  # a running sweep deletes
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    sizes[entry.inode()] = entry.stat(follow_symlinks=False).st_size
                elif entry.name != WORK:
                    folders.append(entry.path)
    return sum(sizes.values())
