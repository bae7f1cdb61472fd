"""The actor beside the driver that stands in for a shared disk. It hands out the code, too."""

import os
from pathlib import Path
from typing import Any

from tune.cluster.mailbox import start_beside_driver
from tune.files import PARTIAL_SUFFIX, sync_folder
from tune.shipping.snapshot import Snapshot

# A file travels in pieces, so that its size is no matter for anyone's memory.
PIECE_BYTES = 2**25


class Depot:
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


def start_depot(code: Snapshot) -> Any:
    return start_beside_driver(Depot, code, max_concurrency=8)
