"""Allows one driver at a time in a bucket, which has no locks.

Each driver writes its claim, then looks for the claims of others.
"""

import contextlib
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from tune.storage.bucket.store import Store, Stored, StoreError
from tune.storage.locks import Busy
from tune.system.files import replace_text
from tune.system.periodic import every

SECONDS_BETWEEN_RENEWALS = 10.0
SECONDS_TO_LAPSE = 60.0


def claims_folder(folder: Path) -> Path:
    return folder / ".drivers"


def is_claimed(store: Store) -> bool:
    """Whether a driver on another machine seems to be alive. One on this machine holds the lock."""
    claims = store.files(claims_folder(store.root))
    claims.pop(_own_claim(store.root), None)
    return any(time.time() - claim.time < SECONDS_TO_LAPSE for claim in claims.values())


class Lease:
    """This machine's claim on a sweep, renewed in the background.

    Only the holder of the local copy's lock takes one, so an older claim of this machine is stale.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._claim = store, _own_claim(store.root)
        self._renewed = 0.0
        self._renewing, self._over = threading.Lock(), False

    @contextlib.contextmanager
    def held(self) -> Iterator[Self]:
        try:
            self._acquire()
            with every(SECONDS_BETWEEN_RENEWALS, self._try_to_renew):
                yield self
        finally:
            self._over = True
            with self._renewing, contextlib.suppress(StoreError):
                if self._renewed:
                    self._store.delete(self._claim)

    def check(self) -> None:
        """Make sure of the lease before a write. A machine that slept or was cut off may have lost it."""
        if time.time() - self._renewed > SECONDS_TO_LAPSE / 2:
            self._renew()

    def _acquire(self) -> None:
        """Waits for the claim of a lost machine to lapse. Raises if another driver renews its claim."""
        seen: dict[Path, Stored] = {}
        while True:
            self._write()
            others = self._store.files(self._claim.parent)
            own = others.pop(self._claim, None)
            now = own.time if own else time.time()
            for path, claim in others.items():
                if seen.setdefault(path, claim).time != claim.time:
                    raise Busy(
                        f"{self._store.uri} is in use by a sweep on {path.name.rpartition('-')[0]}. "
                        "Stop that one first, or wait for its end."
                    )
            if all(now - claim.time > SECONDS_TO_LAPSE for claim in others.values()):
                for path in others:
                    self._store.delete(path)
                return
            time.sleep(SECONDS_BETWEEN_RENEWALS / 5)

    def _try_to_renew(self) -> None:
        with contextlib.suppress(StoreError):  # the next write will tell
            self._renew()

    def _renew(self) -> None:
        with self._renewing:
            if self._over or self._claim not in self._store.files(self._claim.parent):
                raise StoreError(f"{self._store.uri} has been taken over by a sweep on another machine.")
            self._write()

    def _write(self) -> None:
        began = time.time()
        self._store.write(self._claim, b".")
        self._renewed = began


def _own_claim(folder: Path) -> Path:
    """Named for this copy of the folder, since hosts' names are often the same."""
    identity = folder / ".copy"
    if not identity.exists():
        replace_text(identity, uuid.uuid4().hex[:12])
    return claims_folder(folder) / f"{socket.gethostname()}-{identity.read_text()}"
