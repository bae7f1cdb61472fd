"""Downloads a sweep from its bucket into the local copy."""

import contextlib
import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tune.errors import InputError
from tune.storage.bucket.lease import claims_folder, is_claimed
from tune.storage.bucket.paths import local_path, uri_of
from tune.storage.bucket.store import Store, Stored, StoreError
from tune.storage.header import Header, read_header
from tune.storage.integrity import is_whole
from tune.storage.layout import SweepFolder, is_our_weights
from tune.storage.locks import holding, is_held
from tune.system.files import replacing, versions_in
from tune.system.periodic import every

_TRIES = 5
_TRANSFERS = 16
SECONDS_BETWEEN_LOOKS = 5.0


def segments_folder(folder: Path) -> Path:
    """Where the journal's newest lines are.

    Objects cannot be appended to, so each batch is an object named for the byte at which it starts.
    """
    return folder / "journal"


def prepare_for_reading(place: str | Path) -> tuple[Path, bool]:
    """Update the local copy of a sweep in a bucket, for a process that only reads it.

    Returns the folder to read, and whether a driver on another machine is running the sweep.
    """
    folder = SweepFolder(local_path(place))
    if uri_of(folder.path) is None:
        return folder.path, False
    try:
        store = Store(folder.path)
        folder.path.mkdir(parents=True, exist_ok=True)
        with holding(folder.lock("fetch"), patience=math.inf):
            if is_held(folder.lock("driver")):
                return folder.path, False
            driven = is_claimed(store)
            fetch(store)
            return folder.path, driven
    except StoreError as error:
        raise InputError(str(error)) from None


def sweeps_under(root: Path, depth: int) -> list[tuple[Path, Header]]:
    """A damaged one is an error, since passing over it would quietly make another sweep the last."""
    return [(path.parent, read_header(SweepFolder(path.parent))) for path in headers_under(root, depth)]


def headers_under(root: Path, depth: int) -> list[Path]:
    """The `sweep.json` of each folder that lies `depth` levels down."""
    if uri_of(root) is None:
        return list(root.glob("*/" * depth + "sweep.json"))
    headers = []
    try:
        store, folders = Store(root), [root]
        for _ in range(depth):
            folders = [inner for folder in folders for inner in store.folders(folder)]
        for folder in map(SweepFolder, folders):
            with contextlib.suppress(FileNotFoundError):
                if not is_held(folder.lock("driver")):
                    store.download(folder.header)
                headers.append(folder.header)
    except StoreError as error:
        raise InputError(f"output: {error}") from None
    return headers


@contextlib.contextmanager
def fetching_requests(store: Store) -> Iterator[None]:
    """Downloads what `tune.steer` leaves in the bucket, on a thread, for the driver to find in its copy."""
    fetched = set[Path]()

    def look() -> None:
        with contextlib.suppress(StoreError, OSError):  # the next upload will tell
            for path in sorted(store.files(SweepFolder(store.root).requests).keys() - fetched):
                store.download(path)
                fetched.add(path)

    with every(SECONDS_BETWEEN_LOOKS, look):
        yield


def fetch(store: Store) -> tuple[list[Path], list[Path]]:
    """Returns what the bucket holds: the journal's segments, and the other files."""
    for _ in range(_TRIES):
        # A running sweep deletes what it has replaced, perhaps between the listing and the reading.
        with contextlib.suppress(FileNotFoundError):
            return _fetch(store)
    raise StoreError(f"{store.uri} keeps changing while it is read. Try again.")


def _fetch(store: Store) -> tuple[list[Path], list[Path]]:
    folder = SweepFolder(store.root)
    # The journal first, so that the files are never older than what it says.
    segments = sorted(store.files(segments_folder(folder.path)))
    with ThreadPoolExecutor(_TRANSFERS) as pool:
        tails = list(pool.map(store.read, segments))
        stored = _files_of(store)
        journal = store.read(folder.journal)
        for segment, tail in zip(segments, tails, strict=True):
            if int(segment.stem) == len(journal):
                journal += tail
            elif int(segment.stem) > len(journal):
                raise StoreError(f"{store.uri}: a part of the journal before {segment.name} is missing.")
        del stored[folder.journal]
        list(pool.map(lambda path: _refresh(store, path, stored[path]), stored))
    with replacing(folder.journal) as file:
        file.write(journal)
    # The copy's locks lie at its top, and so may files that a reader has derived from the record.
    for path in versions_in(folder.path).keys() - stored.keys():
        if path.parent != folder.path or path == folder.summary:
            path.unlink(missing_ok=True)
    return segments, list(stored)


def _files_of(store: Store) -> dict[Path, Stored]:
    folder, stored = SweepFolder(store.root), store.files(store.root)
    if folder.header not in stored or folder.journal not in stored:
        inside = sorted(path.parent for path in stored if path.name == folder.header.name)
        hint = f"\n  The newest one inside it is {uri_of(inside[-1])}" if inside else ""
        raise InputError(f"{store.uri} is not a sweep's folder: it has no sweep.json and journal.{hint}")
    ours = segments_folder(folder.path), claims_folder(folder.path)
    return {path: entry for path, entry in stored.items() if path.parent not in ours}


def _is_damaged(path: Path) -> bool:
    return is_our_weights(path) and not is_whole(path)


def _refresh(store: Store, path: Path, stored: Stored) -> None:
    # The files at the top are small, and can change twice within the second that a store's clock counts.
    if path.parent != store.root and path.exists():
        known = path.stat()
        if (
            known.st_size == stored.size
            and abs(known.st_mtime - stored.time) < 0.001
            and not _is_damaged(path)
        ):
            return
    store.download(path)
    os.utime(path, (stored.time, stored.time))
