"""The append-only file of events: one line of JSON each, with a checksum."""

import json
import math
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tune.errors import InputError
from tune.storage.events import ATTRIBUTES, RETIRED, STORED, Event, Replaced, Trained
from tune.storage.header import newer_release

_NAMES = {kind: name for name, (kind, _) in STORED.items()}
_CHECKSUM = b', "crc": "%08x"}\n'
_CHECKSUM_LENGTH = len(_CHECKSUM % 0)


class _Unknown(Exception):
    """A whole line holds something that no format up to ours has."""


def storable(value: float) -> float | str:
    """JSON has no NaN or infinity, so they are stored as text that `float` reads."""
    return value if math.isfinite(value) else str(value)


def storable_values(values: Mapping[str, float]) -> dict[str, float | str]:
    return {name: storable(value) for name, value in values.items()}


def encode(event: Event) -> bytes:
    body = json.dumps({"event": _NAMES[type(event)], "time": event.time} | _fields_of(event)).encode()[:-1]
    return body + _CHECKSUM % zlib.crc32(body)


def decode(line: bytes) -> Event | None:
    """None for a line that is not as it was written."""
    body = line[:-_CHECKSUM_LENGTH]
    if not body or line != body + _CHECKSUM % zlib.crc32(body):
        return None
    fields = json.loads(body + b"}")
    return _event_from(fields.pop("event"), fields)


def _fields_of(event: Event) -> dict[str, Any]:
    fields = {field: getattr(event, ATTRIBUTES.get(field, field)) for field in STORED[_NAMES[type(event)]][1]}
    if isinstance(event, Trained):
        fields["values"] = storable_values(event.values)
    elif isinstance(event, Replaced):
        fields["epochs"] = [{"time": epoch.time} | _fields_of(epoch) for epoch in event.epochs]
    return fields


def _event_from(name: str, fields: dict[str, Any]) -> Event:
    if name not in STORED:
        raise _Unknown(f"the event {name}")
    kind, known = STORED[name]
    if unknown := fields.keys() - {"time", *known, *RETIRED}:
        raise _Unknown(f"the field {min(unknown)}")
    if kind is Trained:
        fields["values"] = {name: float(value) for name, value in fields["values"].items()}
        fields["saved"] = tuple(fields["saved"])
    elif kind is Replaced:
        fields["epochs"] = tuple(_event_from("trained", epoch) for epoch in fields["epochs"])
    named = {ATTRIBUTES.get(field, field): value for field, value in fields.items() if field not in RETIRED}
    return kind(**named)


class Journal:
    """Reads and appends to one journal file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # The bytes of whole lines that have been read or written.
        self.length = 0
        self._lines = 0

    def read_on(self) -> Iterator[Event]:
        """The events that were added since the last call. A torn last line is not an event."""
        try:
            file = self._path.open("rb")
        except FileNotFoundError:
            raise InputError(f"{self._path} is missing. It is the sweep's record: restore it.") from None
        with file:
            file.seek(self.length)
            lines = file.readlines()
        for line in lines:
            try:
                event = decode(line)
            except _Unknown as unknown:
                raise newer_release(self._path, f"{unknown} in line {self._lines + 1}") from None
            if event is None:
                # After a loss of power, blocks that were never written read as zeros.
                if line is lines[-1] and (not line.endswith(b"\n") or b"\0" in line):
                    return
                raise InputError(self._damage())
            self.length += len(line)
            self._lines += 1
            yield event

    def append(self, events: Sequence[Event]) -> None:
        """Returns once the events are on disk. Only for the holder of the lock, after reading to the end."""
        data = b"".join(map(encode, events))
        with self._path.open("r+b") as file:
            file.truncate(self.length)
            file.seek(self.length)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        self.length += len(data)
        self._lines += len(events)

    def _damage(self) -> str:
        return (
            f"{self._path}:{self._lines + 1}: this line was changed or damaged after it was written.\n"
            f"  Restore the file from a copy. Or keep only its first {self._lines} lines, to go on from "
            "there; trials whose checkpoints are gone by now are then trained again."
        )
