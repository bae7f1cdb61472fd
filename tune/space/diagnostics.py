"""Errors and warnings about a space file, each with the file and line of its key."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from tune.errors import InputError
from tune.space.scalars import Unclear

Keys = tuple[str | int, ...]

_MOST_SHOWN = 50


@dataclass(frozen=True)
class SourceLocation:
    """Where a key was written: a file and line, or another origin such as a command-line argument."""

    origin: str
    line: int | None = None
    file: Path | None = None

    def __str__(self) -> str:
        return self.origin if self.line is None else f"{self.origin}:{self.line}"

    def on(self, line: int) -> "SourceLocation":
        return SourceLocation(self.origin, line, self.file) if self.file else self


class Table(dict[str, Any]):
    """A mapping that remembers where its keys were written, through merges and overrides."""

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[str, SourceLocation] = {}

    def put(self, key: str, value: Any, place: SourceLocation) -> None:
        self[key] = value
        self.places[key] = place


class Unreadable:
    """A placeholder for a value whose error is already reported, so that the rest can still be checked."""


class Diagnostics:
    """Collects errors and warnings, so that the user sees all of them at once."""

    def __init__(self, home: SourceLocation) -> None:
        self.home = home
        self.document: Any = None
        self._errors: dict[str, SourceLocation] = {}
        self._warnings: dict[str, SourceLocation] = {}

    def error(self, keys: Keys, what: str, fix: str, place: SourceLocation | None = None) -> None:
        if place is None:
            place, value = self._find(keys)
            if isinstance(value, Unreadable):
                return
        self._errors[_message(place, keys, what, fix)] = place
        if len(self._errors) > _MOST_SHOWN:
            self.raise_errors()

    def warn(self, keys: Keys, what: str, fix: str, place: SourceLocation | None = None) -> None:
        if len(self._warnings) < _MOST_SHOWN:
            place = place or self.place(keys)
            self._warnings[_message(place, keys, what, fix)] = place

    def stop(self, keys: Keys, what: str, fix: str, place: SourceLocation | None = None) -> NoReturn:
        """Report an error after which nothing more can be checked, and raise."""
        self.error(keys, what, fix, place or self.place(keys))
        raise InputError("\n".join(_in_order(self._errors)))

    @contextmanager
    def catching(self, keys: Keys, place: SourceLocation | None = None) -> Iterator[None]:
        """Reports an `Unclear` from the block as an error, and goes on after the block."""
        try:
            yield
        except Unclear as unclear:
            self.error(keys, unclear.args[0], unclear.args[1], place)

    def raise_errors(self) -> None:
        if self._errors:
            messages = _in_order(self._errors)
            more = ["There may be more. Fix these first."] if len(messages) > _MOST_SHOWN else []
            raise InputError("\n".join(messages + more))

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(_in_order(self._warnings))

    def place(self, keys: Keys) -> SourceLocation:
        return self._find(keys)[0]

    def _find(self, keys: Keys) -> tuple[SourceLocation, Any]:
        """The deepest of the keys that was written: its place and its value."""
        place, value = self.home, self.document
        for key in keys:
            if isinstance(value, Table) and isinstance(key, str) and key in value:
                place, value = value.places[key], value[key]
            elif isinstance(value, list) and isinstance(key, int) and key < len(value):
                value = value[key]
            else:
                break
        return place, value


def dotted(keys: Keys) -> str:
    """The path that an override would use, which does not name the branches of a choice."""
    branches = {i for i in range(1, len(keys)) if keys[i - 1] == "choice" and isinstance(keys[i], int)}
    return ".".join(str(key) for i, key in enumerate(keys) if i not in branches and i + 1 not in branches)


def _message(place: SourceLocation, keys: Keys, what: str, fix: str) -> str:
    subject = f"{place}: {dotted(keys)[:200]}" if keys else str(place)
    return f"{subject}: {what}\n  {fix.strip()}"


def _in_order(messages: dict[str, SourceLocation]) -> list[str]:
    return sorted(messages, key=lambda message: (messages[message].origin, messages[message].line or 0))
