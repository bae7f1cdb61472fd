"""Reads and writes an object store. Objects are named by the paths of their local copies."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tune.errors import SweepError
from tune.storage.bucket.paths import uri_of
from tune.system.files import is_disk_full, replacing
from tune.system.redaction import redact

_BUFFER_BYTES = 2**22
_PIECES_AT_ONCE = 6


class StoreError(SweepError):
    """The object store could not be reached, read or written."""


class Stored(NamedTuple):
    """An object's size and modification time."""

    size: int
    # By the store's clock, in seconds.
    time: float


class Store:
    """One folder in a bucket.

    Reading a missing object raises FileNotFoundError, and any other failure a StoreError.
    """

    def __init__(self, root: Path) -> None:
        self.root, self.uri = root, str(uri_of(root))
        scheme, _, self._prefix = self.uri.partition("://")
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        with self._explained("reached"):
            self._fs = _file_system(scheme, self._prefix.partition("/")[0], endpoint)

    def files(self, folder: Path) -> dict[Path, Stored]:
        found = self._list(folder, recursive=True)
        return {path: Stored(info.size, info.mtime.timestamp()) for path, info in found if info.is_file}

    def folders(self, folder: Path) -> list[Path]:
        return [path for path, info in self._list(folder, recursive=False) if not info.is_file]

    def read(self, path: Path) -> bytes:
        with self._explained("read"), self._fs.open_input_stream(self._key(path), compression=None) as source:
            return bytes(source.read())

    def write(self, path: Path, content: bytes) -> None:
        with self._explained("written"), self._fs.open_output_stream(self._key(path), None) as target:
            target.write(content)

    def download(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            self._explained("read"),
            self._fs.open_input_stream(self._key(path), compression=None) as source,
            replacing(path) as target,
        ):
            shutil.copyfileobj(source, target, _BUFFER_BYTES)

    def upload(self, path: Path, content: Path | None = None) -> None:
        """`content` is the file to read, if that is not at `path`."""
        with (
            (content or path).open("rb") as source,
            self._explained("written"),
            self._fs.open_output_stream(self._key(path), compression=None) as target,
        ):
            for count, piece in enumerate(iter(lambda: source.read(_BUFFER_BYTES), b""), 1):
                target.write(piece)
                # pyarrow queues parts with no bound: in memory, and ahead of the lease's renewal.
                if count % _PIECES_AT_ONCE == 0:
                    target.flush()

    def copy(self, source: Path, target: Path) -> None:
        with self._explained("written"):
            self._fs.copy_file(self._key(source), self._key(target))

    def delete(self, path: Path) -> None:
        with self._explained("written"), suppress(FileNotFoundError):
            self._fs.delete_file(self._key(path))

    def _list(self, folder: Path, recursive: bool) -> list[tuple[Path, Any]]:
        from pyarrow.fs import FileSelector

        with self._explained("read"):
            found = self._fs.get_file_info(FileSelector(self._key(folder), True, recursive))
        names = [(Path(info.path).relative_to(self._prefix), info) for info in found]
        # An object may have any name, but a file must stay inside the folder.
        return [(self.root / name, info) for name, info in names if ".." not in name.parts]

    def _key(self, path: Path) -> str:
        return str(self._prefix / path.relative_to(self.root))

    @contextmanager
    def _explained(self, done: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            if is_disk_full(error) or (isinstance(error, FileNotFoundError) and done == "read"):
                raise
            raise StoreError(redact(f"{self.uri} cannot be {done}: {error}")) from None


@cache
def _file_system(scheme: str, bucket: str, endpoint: str | None) -> Any:
    from pyarrow import fs  # a third of a second, which a sweep in a folder need not pay

    if scheme == "gs":
        from datetime import timedelta

        return fs.GcsFileSystem(retry_time_limit=timedelta(seconds=60))
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=(region or "us-east-1") if endpoint else fs.resolve_s3_region(bucket),
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=5),
        connect_timeout=10,
        request_timeout=60,
        allow_delayed_open=True,  # one request for a small object, and not three
    )
