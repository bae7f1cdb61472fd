"""What a caller and its template say to each other, and how an attempt reaches the caller's channel."""

import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from tune.protocol.job import Program
from tune.protocol.messages import Channel, Decision, Message
from tune.system.sources import PinnedSources
from tune.trial import clock


@dataclass(frozen=True)
class Placement:
    """Where one rank of an attempt runs."""

    # The first is `trial.device`.
    devices: tuple[str, ...] = ("cpu",)
    rank: int = 0
    size: int = 1
    # The host and port of torch's store, at which several ranks meet.
    store: tuple[str, int] | None = None
    # False leaves a lone rank with no process group, as under `tune.train`.
    has_group: bool = False


@dataclass(frozen=True)
class TemplateSpec:
    """What a template imports, and under which conditions."""

    program: Program
    # Where `tune.cache` stores its results on this machine.
    cache: Path
    sources: PinnedSources
    placement: Placement = Placement()
    # Where the import prints. With None, it and the attempts print where the caller does.
    log: Path | None = None
    # Ray runs its workers at a low priority, so that the driver never waits for a core.
    niceness: int = field(default_factory=lambda: os.nice(0))
    # Called before the trainable's import, and as a last part of it.
    prepare: Callable[[], None] | None = None
    import_more: Callable[[], None] | None = None

    @property
    def is_command(self) -> bool:
        """Then the trainable only runs a command, and needs no GPU itself."""
        return self.program.command is not None

    @classmethod
    def alone(cls, program: Program, device: object, scratch: Path, log: Path | None = None) -> Self:
        """For one rank outside Ray, which keeps what it shares between attempts under `scratch`."""
        sources = PinnedSources(scratch / "sources")
        return cls(program, scratch / "cache", sources, Placement((str(device),)), log)


@dataclass(frozen=True)
class Obstacle:
    """Why a template cannot be forked."""

    # What the trainable's import has done, as a verb phrase. None if the system has no safe fork.
    cause: str | None
    cuda: bool = False


class RemoteChannel(Channel):
    """An attempt's `Channel` and `FrozenStore`. Each call is carried out by the caller's own."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._lock, self._process = connection, threading.Lock(), os.getpid()

    def send(self, message: Message) -> None:
        if os.getpid() == self._process:  # a loader's worker would read the attempt's answers
            self._call("send", message)

    def decision(self) -> Decision:
        return self._call("decision")

    def halted(self) -> bool:
        return self._call("halted")

    def missing(self, digests: Iterable[str]) -> set[str]:
        return self._call("missing", [*digests])

    def file(self, digest: str) -> Path:
        return self._call("file", digest)

    def fetch(self, digest: str) -> Path:
        return self._call("fetch", digest)

    def _call(self, method: str, *arguments: Any) -> Any:
        with self._lock, clock.elsewhere() as discount:
            self._connection.send((method, arguments))
            answer, waited = self._connection.recv()
            discount(waited)
        if isinstance(answer, OSError):
            raise answer
        return answer
