"""Copies a trial's files between the driver and a worker that cannot see the sweep folder."""

import contextlib
import copy
import itertools
import shutil
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ray.exceptions import RayError

from tune.backends.ray.file_server import PIECE_BYTES, download, result_of, upload
from tune.protocol.job import FrozenStore, Job
from tune.protocol.messages import (
    Channel,
    Decision,
    EpochDone,
    FilesSaved,
    Message,
    ReferenceSaved,
    Waited,
    Waiting,
)
from tune.storage.frozen import FrozenFolder, needed_by
from tune.storage.layout import TrialFolder
from tune.storage.script_files import is_index
from tune.system.files import Version, link_or_copy, versions_in
from tune.system.redaction import redact_bytes
from tune.trial import clock

# Often enough for the stack of a trial that hangs to arrive before its worker is killed.
_SECONDS_BETWEEN_LOG_UPLOADS = 0.2
# How many epochs' files may be on their way while training goes on. It bounds the use of the local disk.
MOST_EPOCHS_UNDER_WAY = 3

# For each path on the driver's node, the local file to send there, or None to remove it.
_Changes = dict[Path, Path | None]


@dataclass
class _Transfer:
    """A message, and what must arrive before it, in that order."""

    message: Message
    frozen: _Changes = field(default_factory=dict)
    checkpoint: _Changes = field(default_factory=dict)
    files: _Changes = field(default_factory=dict)
    # Nothing needs its checkpoint or its files once a later checkpoint has arrived.
    skippable: bool = True


class _RemoteFrozen:
    """The sweep's `FrozenStore`, as a worker on another node has it."""

    def __init__(self, file_server: Any, store: FrozenStore, remote: TrialFolder, local: TrialFolder) -> None:
        self._file_server, self._store, self._remote, self._local = file_server, store, remote, local
        self._new, self._fetched = FrozenFolder(local.path / "frozen"), FrozenFolder(local.path / "fetched")
        # Those that the driver has or will have, and those in its copy of the trial's list.
        self._stored: set[str] = set()
        self._listed: set[str] = set()

    def missing(self, digests: Iterable[str]) -> set[str]:
        unknown = self._new.missing(set(digests) - self._stored)
        if not unknown:
            return unknown
        # The list first, or the driver could drop one as unused just after it has said that it has it.
        self._send_list()
        missing: set[str] = result_of(self._file_server.missing.remote(self._store, unknown))
        self._stored |= unknown - missing
        return missing

    def file(self, digest: str) -> Path:
        return self._new.file(digest)

    def fetch(self, digest: str) -> Path:
        if not (path := self._fetched.file(digest)).exists():
            with contextlib.suppress(FileNotFoundError):
                download(self._file_server, self._store.file(digest), path)
        return path

    def fetch_list(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            download(self._file_server, self._remote.frozen_list, self._local.frozen_list)
        self._listed = needed_by(self._local)

    def take_new(self) -> _Changes:
        """The files that were written since the last call. The driver has their list by then."""
        self._send_list()
        new = {path.stem for path in self._new.path.glob("*.pt")} - self._stored
        self._stored |= new
        return {self._store.file(digest): self._new.file(digest) for digest in sorted(new)}

    def _send_list(self) -> None:
        if (listed := needed_by(self._local)) != self._listed:
            upload(self._file_server, self._local.frozen_list, self._remote.frozen_list)
            self._listed = listed


class FileSync(Channel):
    """A channel that sends each message once the files that it refers to have arrived, and in their order.

    A thread does that while training goes on. It calls only `send` of the channel beneath.
    It serves one attempt of one trial, inside `syncing`.
    """

    def __init__(self, channel: Channel, file_server: Any, job: Job, scratch: Path) -> None:
        self._channel, self._file_server = channel, file_server
        self._remote, self._local = job.files.folder, replace(job.files.folder, path=scratch)
        self._checkpoint, self._running_score = job.files.checkpoint, copy.deepcopy(job.epochs.running_score)
        frozen = job.files.frozen
        self._frozen = _RemoteFrozen(file_server, frozen, self._remote, self._local) if frozen else None
        resumed = self._checkpoint and scratch / "resumed.pt"
        files = replace(job.files, folder=self._local, checkpoint=resumed, frozen=self._frozen)
        self.job = replace(job, files=files)
        # A command's files follow from what it has saved, which never changes in place.
        self._is_command = job.program.command is not None
        self._synced = self._local.saved if self._is_command else self._local.files
        self._versions: dict[Path, Version] = {}
        self._copies = (scratch / f"copy-{number}" for number in itertools.count())
        # The first one is being sent.
        self._queue: deque[_Transfer] = deque()
        self._changed, self._over = threading.Condition(), threading.Event()
        self._error: Exception | None = None
        self._logged, self._logging = 0, threading.Lock()

    def send(self, message: Message) -> None:
        """Only an epoch's end raises the error of an earlier transfer, so that a trial can still clean up."""
        if isinstance(message, Waiting | Waited):  # the time limit would run while they stood in the queue
            self._channel.send(message)
            return
        if not isinstance(message, EpochDone | ReferenceSaved | FilesSaved):
            self._enqueue(_Transfer(message))
            return
        self._enqueue(self._transfer_for(message))
        self._wait_until(
            lambda: sum(bool(one.checkpoint or one.files) for one in self._queue) <= MOST_EPOCHS_UNDER_WAY
        )

    def decision(self) -> Decision:
        self._wait_until(lambda: not self._queue)
        return self._channel.decision()

    def halted(self) -> bool:
        return self._channel.halted()

    @contextlib.contextmanager
    def syncing(self) -> Iterator[None]:
        """Download an earlier attempt's files, upload the log as it grows, and wait for all at the end."""
        with clock.stopped(self._channel):
            self._download_earlier()
        for work in (self._send_queued, self._follow_log):
            threading.Thread(target=work, daemon=True).start()
        try:
            yield
            self._wait_until(lambda: not self._queue)
            with clock.stopped(self._channel):
                for target, source in self._changed_files(lambda path: path).items():
                    with contextlib.suppress(FileNotFoundError):  # a thread of the trainable has removed it
                        self._apply({target: source})
        finally:
            with self._changed:
                self._over.set()
                self._changed.notify_all()
            self._upload_log()

    def _download_earlier(self) -> None:
        if self._checkpoint and self.job.files.checkpoint:
            download(self._file_server, self._checkpoint, self.job.files.checkpoint)
        if self._frozen:
            self._frozen.fetch_list()
        if self.job.files.goes_on or not self._is_command:
            for path in result_of(self._file_server.files_in.remote(self._remote_path(self._synced))):
                download(self._file_server, path, self._local.path / path.relative_to(self._remote.path))
        self._versions = versions_in(self._synced)

    def _set_aside(self, path: Path) -> Path:
        """A copy, since the trainable may change its files in the next epoch."""
        (link_or_copy if self._is_command else shutil.copyfile)(path, aside := next(self._copies))
        return aside

    def _transfer_for(self, message: EpochDone | ReferenceSaved | FilesSaved) -> _Transfer:
        files = self._changed_files(self._set_aside)
        if isinstance(message, FilesSaved):
            return _Transfer(message, files=files)
        if isinstance(message, ReferenceSaved):
            checkpoint, needed = self._local.reference_checkpoint, True
        else:
            self._running_score.add(message.epoch, message.values, message.trained)
            if not message.checkpoint:
                return _Transfer(message, files=files)
            checkpoint = self._local.epoch_checkpoint(message.epoch)
            # Even if the next epoch is better still: this worker may die before that one arrives.
            needed = bool(message.saved) or message.epoch == self._running_score.best_epoch
        frozen = self._frozen.take_new() if self._frozen else {}
        return _Transfer(message, frozen, {self._remote_path(checkpoint): checkpoint}, files, not needed)

    def _changed_files(self, keep: Callable[[Path], Path]) -> _Changes:
        present = versions_in(self._synced)
        changes: _Changes = {}
        for path, version in sorted(present.items(), key=lambda item: is_index(item[0])):
            if self._versions.get(path) != version:
                with contextlib.suppress(FileNotFoundError):  # the trainable has removed it meanwhile
                    changes[self._remote_path(path)] = keep(path)
        gone, self._versions = self._versions.keys() - present.keys(), present
        return changes | dict.fromkeys(map(self._remote_path, gone))

    def _enqueue(self, transfer: _Transfer) -> None:
        with self._changed:
            if transfer.checkpoint and isinstance(transfer.message, EpochDone):
                waiting = [*self._queue][1:]
                for earlier in itertools.takewhile(lambda one: one.skippable, reversed(waiting)):
                    _supersede(earlier, transfer)
            self._queue.append(transfer)
            self._changed.notify_all()

    def _wait_until(self, done: Callable[[], bool]) -> None:
        with self._changed:
            must_wait = not (self._error or done())
        if must_wait:
            with clock.stopped(self._channel), self._changed:
                self._changed.wait_for(lambda: self._error or done())
        if self._error is not None:
            raise self._error

    def _send_queued(self) -> None:
        """Ends at the first error, so that no later epoch is recorded without those before it."""
        while self._error is None:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._over.is_set())
                if self._over.is_set():
                    return
                transfer = self._queue[0]
            try:
                for changes in (transfer.frozen, transfer.checkpoint, transfer.files):
                    self._apply(changes)
                    _delete(changes.values())
                self._channel.send(transfer.message)
            except Exception as error:
                self._error = error
            with self._changed:
                self._queue.popleft()
                self._changed.notify_all()

    def _apply(self, changes: _Changes) -> None:
        for target, source in changes.items():
            if source is None:
                result_of(self._file_server.remove.remote(target))
            else:
                upload(self._file_server, source, target)

    def _follow_log(self) -> None:
        while not self._over.wait(_SECONDS_BETWEEN_LOG_UPLOADS):
            self._upload_log()

    def _upload_log(self) -> None:
        with self._logging, contextlib.suppress(OSError, RayError), self._local.log.open("rb") as log:
            log.seek(self._logged)
            while text := log.read(PIECE_BYTES):
                result_of(self._file_server.append.remote(self._remote.log, redact_bytes(text)))
                self._logged += len(text)

    def _remote_path(self, path: Path) -> Path:
        return self._remote.path / path.relative_to(self._local.path)


def _supersede(earlier: _Transfer, later: _Transfer) -> None:
    """The earlier epoch is sent as one with no checkpoint, and its files go with the later one."""
    if isinstance(earlier.message, EpochDone):
        earlier.message = replace(earlier.message, checkpoint=False, resumable=False)
    _delete(earlier.checkpoint.values())
    _delete(earlier.files[path] for path in earlier.files.keys() & later.files.keys())
    later.files, earlier.files, earlier.checkpoint = earlier.files | later.files, {}, {}


def _delete(paths: Iterable[Path | None]) -> None:
    for path in filter(None, paths):
        path.unlink()
