"""Writes a sweep to its bucket: a checkpoint, then the event that names it, then the deletions."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from tune.errors import InputError
from tune.storage.events import Closed, Ended, Event, Launched, Started, Trained
from tune.storage.journal import encode
from tune.storage.layout import SweepFolder
from tune.storage.locks import holding
from tune.storage.record import Record
from tune.storage.recorder import Recorder
from tune.storage.remote.download import fetch, segments_folder
from tune.storage.remote.lease import Lease
from tune.storage.remote.paths import uri_of
from tune.storage.remote.store import Store, StoreError
from tune.system.files import PARTIAL_SUFFIX, Version, versions_in

# Bounds the requests that a reader makes.
_MOST_SEGMENTS = 200


class Uploader:
    """Keeps the bucket in step with the local copy.

    It tracks what the bucket holds, since nobody else writes there.
    """

    def __init__(self, store: Store, lease: Lease, new: bool) -> None:
        self._store, self._lease, self._folder = store, lease, SweepFolder(store.root)
        self._segments, stored = ([], []) if new else fetch(store)
        self._held = {path: Version.of(path) for path in stored}

    def before(self, events: Sequence[Event], offset: int) -> None:
        """Once this returns, the events are safe. `offset` is the journal's length without them."""
        self._lease.check()
        for event in events:
            if isinstance(event, Launched):
                # The header comes last, for it is what makes the folder a sweep's.
                self._store.upload(self._folder.journal)
                self._send([self._folder.space, self._folder.header])
            elif isinstance(event, Trained):
                trial = self._folder.trial(event.number)
                self._send([trial.epoch_checkpoint(event.epoch), *self._versions(trial.files)])
        segment = segments_folder(self._folder.path) / f"{offset:012d}.jsonl"
        self._lease.check()
        self._store.write(segment, b"".join(map(encode, events)))
        self._segments.append(segment)

    def after(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, Launched | Closed):
                self.sync_all()
            elif isinstance(event, Ended):
                self._sync(self._folder.trial(event.number).path)
                self._send([self._folder.mlflow_runs])
            if isinstance(event, Started | Trained | Ended):
                self._drop([path for path in self._held if path.suffix == ".pt"])
        if len(self._segments) >= _MOST_SEGMENTS:
            self._join_segments()

    def sync_all(self) -> None:
        """Upload everything, while no trial is running. The bucket then holds an ordinary sweep folder."""
        self._lease.check()
        self._sync(self._folder.path)
        self._join_segments()

    def _join_segments(self) -> None:
        if self._segments:
            self._store.upload(self._folder.journal)
        while self._segments:
            self._store.delete(self._segments.pop())

    def _sync(self, folder: Path) -> None:
        self._send(self._versions(folder))
        self._drop([path for path in self._held if path.is_relative_to(folder)])

    def _send(self, paths: Iterable[Path]) -> None:
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                version = Version.of(path)
                if self._held.get(path) != version:
                    if not self._copy_in_bucket(path, version):
                        self._store.upload(path)
                    self._held[path] = version

    def _copy_in_bucket(self, path: Path, version: Version) -> bool:
        """best.pt is a second name for an epoch's checkpoint, which need not be uploaded again."""
        duplicates = (other for other, held in self._held.items() if held == version)
        with contextlib.suppress(StoreError):  # too large to copy in one request
            if path.suffix == ".pt" and (duplicate := next(duplicates, None)):
                self._store.copy(duplicate, path)
                return True
        return False

    def _drop(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if not path.exists():
                self._store.delete(path)
                del self._held[path]

    def _versions(self, folder: Path) -> dict[Path, Version]:
        def is_local(path: Path) -> bool:
            hidden = path.parent == self._folder.path and path.name.startswith(".")
            return hidden or path == self._folder.journal or path.suffix == PARTIAL_SUFFIX

        return {path: version for path, version in versions_in(folder).items() if not is_local(path)}


class BucketRecorder(Recorder):
    """A recorder that writes each event to the bucket before it writes it locally."""

    def __init__(self, record: Record, listener: Callable[[Event], None], uploader: Uploader) -> None:
        super().__init__(record, listener)
        self._uploader = uploader

    def write(self, *events: Event) -> None:
        self._uploader.before(events, self.record.journal.length)
        super().write(*events)
        self._uploader.after(events)

    def write_summary(self) -> None:
        super().write_summary()
        self._uploader.sync_all()


RecorderMaker = Callable[[Record, Callable[[Event], None]], Recorder]


@contextlib.contextmanager
def driving(folder: SweepFolder, new: bool = False) -> Iterator[RecorderMaker]:
    """Make this process the only writer of a folder, local or in a bucket.

    Yields a function that makes its recorder.
    """
    with contextlib.ExitStack() as held:
        if uri_of(folder.path) is None:
            held.enter_context(holding(folder.lock("driver"), patience=2))
            yield Recorder
            return
        folder.path.mkdir(parents=True, exist_ok=True)
        try:
            with holding(folder.lock("fetch"), patience=math.inf):
                held.enter_context(holding(folder.lock("driver"), patience=2))
                store = Store(folder.path)
                uploader = Uploader(store, held.enter_context(Lease(store)), new)
        except StoreError as error:
            raise InputError(
                f"output: {error}\n  Check the bucket's name, and this machine's credentials."
            ) from None
        yield lambda record, listener: BucketRecorder(record, listener, uploader)
