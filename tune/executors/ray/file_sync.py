"""Copies a trial's files between the driver and a worker that cannot see the sweep folder.

`FileServer` is an actor on the driver's node. `FileSync` is its client in the worker.
"""

import contextlib
import itertools
import os
import threading
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from tune.executors.ray.mailbox import start_beside_driver
from tune.packaging.snapshot import Snapshot
from tune.protocol import Channel, Decision, EpochDone, Job, Message, ReferenceSaved
from tune.storage.layout import TrialFolder
from tune.system.files import PARTIAL_SUFFIX, Version, sync_folder, versions_in

# Files are sent in pieces, so that a large one never has to fit in memory.
PIECE_BYTES = 2**25


class FileServer:
    """Serves the project's code, and reads and writes the sweep folder for workers on other nodes."""

    def __init__(self, code: Snapshot) -> None:
        self._code = code

    def code(self) -> Snapshot:
        return self._code

    def files_in(self, folder: Path) -> list[Path]:
        return [path for path in folder.rglob("*") if path.is_file()]

    def read(self, path: Path, offset: int) -> bytes:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(PIECE_BYTES)

    def write(self, path: Path, sender: str, offset: int, piece: bytes) -> None:
        """A short piece is the last one. Only then does the file take its name."""
        partial = path.with_name(f".{path.name}.{sender}{PARTIAL_SUFFIX}")
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(piece)
            file.flush()
            os.fsync(file.fileno())
        if len(piece) < PIECE_BYTES:
            partial.replace(path)
            sync_folder(path.parent)

    def append(self, path: Path, text: bytes) -> None:
        with path.open("ab") as file:
            file.write(text)

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)


def start_file_server(code: Snapshot) -> Any:
    return start_beside_driver(FileServer, code, max_concurrency=8)


# Often enough for the stack of a trial that hangs to arrive before its worker is killed.
_SECONDS_BETWEEN_LOG_UPLOADS = 0.2


class FileSync:
    """A channel that uploads the files that a message refers to before it sends the message.

    It serves one attempt of one trial.
    """

    def __init__(self, channel: Channel, file_server: Any, job: Job, scratch: Path) -> None:
        self._channel, self._file_server, self._name = channel, file_server, uuid.uuid4().hex[:8]
        self._remote, self._local = TrialFolder(job.folder), TrialFolder(scratch)
        self._checkpoint = job.checkpoint
        self.job = replace(job, folder=scratch, checkpoint=job.checkpoint and scratch / "resumed.pt")
        self._uploaded: dict[Path, Version] = {}
        self._logged, self._logging = 0, threading.Lock()

    def send(self, message: Message) -> None:
        if isinstance(message, EpochDone):
            if message.checkpoint:
                checkpoint = self._local.epoch_checkpoint(message.epoch)
                self._upload(checkpoint)
                checkpoint.unlink()
            self._upload_files()
        elif isinstance(message, ReferenceSaved):
            self._upload(self._local.reference_checkpoint)
            self._local.reference_checkpoint.unlink()
            self._upload_files()
        self._channel.send(message)

    def decision(self) -> Decision:
        return self._channel.decision()

    def halted(self) -> bool:
        return self._channel.halted()

    @contextlib.contextmanager
    def syncing(self) -> Iterator[None]:
        """Download an earlier attempt's files, upload the log as it grows, and the files at the end."""
        if self._checkpoint and self.job.checkpoint:
            self._download(self._checkpoint, self.job.checkpoint)
        for path in _result(self._file_server.files_in.remote(self._remote.files)):
            self._download(path, self._local.path / path.relative_to(self._remote.path))
        self._uploaded = versions_in(self._local.files)
        over = threading.Event()
        threading.Thread(target=self._follow_log, args=[over], daemon=True).start()
        try:
            yield
        finally:
            over.set()
            self._upload_log()
        self._upload_files()

    def _follow_log(self, over: threading.Event) -> None:
        while not over.wait(_SECONDS_BETWEEN_LOG_UPLOADS):
            self._upload_log()

    def _upload_log(self) -> None:
        with self._logging, contextlib.suppress(OSError, RayError), self._local.log.open("rb") as log:
            log.seek(self._logged)
            while text := log.read(PIECE_BYTES):
                _result(self._file_server.append.remote(self._remote.log, text))
                self._logged += len(text)

    def _upload_files(self) -> None:
        present = versions_in(self._local.files)
        for path, version in present.items():
            if self._uploaded.get(path) != version:
                with contextlib.suppress(FileNotFoundError):  # the trainable has removed it meanwhile
                    self._upload(path)
        for path in self._uploaded.keys() - present.keys():
            _result(self._file_server.remove.remote(self._remote_path(path)))
        self._uploaded = present

    def _upload(self, path: Path) -> None:
        with path.open("rb") as file:
            for offset in itertools.count(0, PIECE_BYTES):
                piece = file.read(PIECE_BYTES)
                _result(self._file_server.write.remote(self._remote_path(path), self._name, offset, piece))
                if len(piece) < PIECE_BYTES:
                    return

    def _download(self, source: Path, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            while piece := _result(self._file_server.read.remote(source, file.tell())):
                file.write(piece)

    def _remote_path(self, path: Path) -> Path:
        return self._remote.path / path.relative_to(self._local.path)


def _result(call: Any) -> Any:
    try:
        return ray.get(call)
    except RayTaskError as error:
        # Raise the original OSError, so that a full disk is recognised.
        raise error.cause from None
