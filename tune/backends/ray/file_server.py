"""The actor on the driver's node that reads and writes the sweep folder for workers that cannot see it."""

import itertools
import os
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayTaskError

from tune.backends.ray.mailbox import start_beside_driver
from tune.packaging.snapshot import Snapshot
from tune.protocol.job import FrozenStore
from tune.storage.integrity import DamagedFile, has_right_checksums
from tune.storage.layout import is_our_weights
from tune.system.files import PARTIAL_SUFFIX, sync_folder

# Files are sent in pieces, one at a time, so that a large one never has to fit in memory.
PIECE_BYTES = 2**23


class FileServer:
    """Serves the project's code, and reads and writes the sweep folder for workers on other nodes."""

    def __init__(self, code: Snapshot) -> None:
        self._code = code

    def code(self) -> Snapshot:
        return self._code

    def files_in(self, folder: Path) -> list[Path]:
        return [path for path in folder.rglob("*") if path.is_file()]

    def missing(self, frozen: FrozenStore, digests: Iterable[str]) -> set[str]:
        return frozen.missing(digests)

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
            if len(piece) == PIECE_BYTES:
                return
            file.flush()
            os.fsync(file.fileno())
        if is_our_weights(path) and not has_right_checksums(partial):
            partial.unlink()
            raise DamagedFile(f"what has arrived of {path}")
        partial.replace(path)
        sync_folder(path.parent)

    def append(self, path: Path, text: bytes) -> None:
        with path.open("ab") as file:
            file.write(text)

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)


def start_file_server(code: Snapshot) -> Any:
    return start_beside_driver(FileServer, code, max_concurrency=8)


def upload(file_server: Any, source: Path, target: Path) -> None:
    sender = uuid.uuid4().hex[:8]
    with source.open("rb") as file:
        for offset in itertools.count(0, PIECE_BYTES):
            piece = file.read(PIECE_BYTES)
            result_of(file_server.write.remote(target, sender, offset, piece))
            if len(piece) < PIECE_BYTES:
                return


def download(file_server: Any, source: Path, target: Path) -> None:
    """Leaves no file if it fails."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            while piece := result_of(file_server.read.remote(source, file.tell())):
                file.write(piece)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def result_of(call: Any) -> Any:
    try:
        return ray.get(call)
    except RayTaskError as error:
        # Raise the original OSError, so that a full disk is recognised.
        raise error.cause from None
