"""`.requests/`: where `tune.steer` leaves its requests, since only the driver may write the journal."""

import contextlib
import secrets
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tune.storage.bucket.paths import uri_of
from tune.storage.bucket.store import Store
from tune.storage.events import Steered
from tune.storage.journal import Journal, encode
from tune.storage.layout import SweepFolder
from tune.system.files import replacing


def as_requests(pairs: Iterable[tuple[str, Any]]) -> list[Steered]:
    """Their names sort in the order in which they were made."""
    name = f"{time.time_ns():020d}-{secrets.token_hex(3)}"
    return [Steered(f"{name}-{index}", key, value) for index, (key, value) in enumerate(pairs)]


def send(folder: SweepFolder, requests: Sequence[Steered]) -> None:
    """They arrive together or not at all."""
    path, content = folder.requests / f"{requests[0].request}.jsonl", b"".join(map(encode, requests))
    if uri_of(folder.path):
        Store(folder.path).write(path, content)
        return
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as file:
        file.write(content)


def files(folder: SweepFolder) -> list[Path]:
    """Oldest first."""
    return sorted(folder.requests.glob("[0-9]*.jsonl"))


def read(path: Path) -> list[Steered]:
    with contextlib.suppress(FileNotFoundError):  # the driver has just taken it
        if path.stat().st_size:
            return [event for event in Journal(path).read_on() if isinstance(event, Steered)]
    return []
