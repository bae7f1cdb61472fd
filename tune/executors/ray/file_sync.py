"""For a worker that cannot see the sweep folder: carries its files to the driver, and back."""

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

# A file travels in pieces, so that its size is no matter for anyone's memory.
PIECE_BYTES = 2**25


class FileServer:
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
_SECONDS_BETWEEN_LOOKS_AT_THE_LOG = 0.2


class FileSync:
    """A link that first delivers the files that a message speaks of. For one attempt."""

    def __init__(self, channel: Channel, file_server: Any, job: Job, scratch: Path) -> None:
        self._channel, self._file_server, self._name = channel, file_server, uuid.uuid4().hex[:8]
        self._home, self._here = TrialFolder(job.folder), TrialFolder(scratch)
        self._checkpoint = job.checkpoint
        self.job = replace(job, folder=scratch, checkpoint=job.checkpoint and scratch / "resumed.pt")
        self._delivered: dict[Path, Version] = {}
        self._logged, self._logging = 0, threading.Lock()

    def send(self, message: Message) -> None:
        if isinstance(message, EpochDone):
            if message.checkpoint:
                checkpoint = self._here.epoch_checkpoint(message.epoch)
                self._deliver(checkpoint)
                checkpoint.unlink()
            self._deliver_files()
        elif isinstance(message, ReferenceSaved):
            self._deliver(self._here.reference_checkpoint)
            self._here.reference_checkpoint.unlink()
            self._deliver_files()
        self._channel.send(message)

    def decision(self) -> Decision:
        return self._channel.decision()

    def halted(self) -> bool:
        return self._channel.halted()

    @contextlib.contextmanager
    def on_duty(self) -> Iterator[None]:
        """Brings what an earlier attempt left, and at the end takes home all that this one did."""
        if self._checkpoint and self.job.checkpoint:
            self._bring(self._checkpoint, self.job.checkpoint)
        for path in _answer(self._file_server.files_in.remote(self._home.files)):
            self._bring(path, self._here.path / path.relative_to(self._home.path))
        self._delivered = versions_in(self._here.files)
        over = threading.Event()
        threading.Thread(target=self._follow_log, args=[over], daemon=True).start()
        try:
            yield
        finally:
            over.set()
            self._deliver_log()
        self._deliver_files()

    def _follow_log(self, over: threading.Event) -> None:
        while not over.wait(_SECONDS_BETWEEN_LOOKS_AT_THE_LOG):
            self._deliver_log()

    def _deliver_log(self) -> None:
        with self._logging, contextlib.suppress(OSError, RayError), self._here.log.open("rb") as log:
            log.seek(self._logged)
            while text := log.read(PIECE_BYTES):
                _answer(self._file_server.append.remote(self._home.log, text))
                self._logged += len(text)

    def _deliver_files(self) -> None:
        present = versions_in(self._here.files)
        for path, version in present.items():
            if self._delivered.get(path) != version:
                with contextlib.suppress(FileNotFoundError):  # the trainable has removed it meanwhile
                    self._deliver(path)
        for path in self._delivered.keys() - present.keys():
            _answer(self._file_server.remove.remote(self._at_home(path)))
        self._delivered = present

    def _deliver(self, path: Path) -> None:
        with path.open("rb") as file:
            for offset in itertools.count(0, PIECE_BYTES):
                piece = file.read(PIECE_BYTES)
                _answer(self._file_server.write.remote(self._at_home(path), self._name, offset, piece))
                if len(piece) < PIECE_BYTES:
                    return

    def _bring(self, source: Path, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            while piece := _answer(self._file_server.read.remote(source, file.tell())):
                file.write(piece)

    def _at_home(self, path: Path) -> Path:
        return self._home.path / path.relative_to(self._here.path)


def _answer(call: Any) -> Any:
    try:
        return ray.get(call)
    except RayTaskError as error:
        # As the plain OSError, by which a full disk is known.
        raise error.cause from None
