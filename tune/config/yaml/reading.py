"""Reads YAML or JSON into plain values, from a file or from text.

Only the parser's events are used, so a file can never run code.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import yaml

from tune.config.yaml import mistakes
from tune.space import bounds, plain, scalars
from tune.space.diagnostics import Diagnostics, Keys, SourceLocation, Table, Unreadable

_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_STANDARD = "tag:yaml.org,2002:"
_TAGS = {f"{_STANDARD}{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")}
# JSON writes an emoji as two escapes, which YAML refuses. Escaped backslashes are matched to step over them.
_SURROGATE_PAIR = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.I)


def read_data(path: str | Path) -> Any:
    """A YAML or JSON file, read by the rules of space files."""
    diagnostics = Diagnostics(SourceLocation(str(path), file=Path(path)))
    data = read_file(Path(path), diagnostics.home, diagnostics)
    diagnostics.raise_errors()
    return plain(data)


def read_file(path: Path, place: SourceLocation, diagnostics: Diagnostics, *, strict: bool = True) -> Any:
    return read(read_text(path, place, diagnostics), place, diagnostics, strict=strict)


def read(
    text: str, place: SourceLocation, diagnostics: Diagnostics, keys: Keys = (), *, strict: bool = True
) -> Any:
    """Without `strict`, unclear values are text and `yes` is true, as they are to other tools."""
    if len(text) > bounds.FILE_BYTES:
        what = f"longer than the limit of {bounds.FILE_BYTES:,} characters"
        diagnostics.stop(keys, what, "Shorten it.", place)
    if is_json := _is_json(text):
        text = _SURROGATE_PAIR.sub(lambda m: m[0] if m[0] == "\\\\" else json.loads(f'"{m[0]}"'), text)
    try:
        return _Reader(text, place, diagnostics, strict, is_json).document(keys)
    except yaml.YAMLError as error:
        line, what, fix = mistakes.explain(error, text)
        diagnostics.stop(keys, what, fix, place.on(line))
    except UnicodeError:
        diagnostics.stop(keys, "this is not UTF-8 text", "Type it again.", place)


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


class _Reader:
    """Builds one document from the parser's events, and checks its size as it goes."""

    def __init__(
        self, text: str, home: SourceLocation, diagnostics: Diagnostics, strict: bool, is_json: bool
    ) -> None:
        self.events: Iterator[Any] = yaml.parse(text, Loader=_PARSER)
        self.home, self.diagnostics, self.strict, self.is_json = home, diagnostics, strict, is_json
        self.anchors: dict[str, Any] = {}
        self.values = self.characters = 0

    def document(self, keys: Keys) -> Any:
        found = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and not mistakes.is_empty(event):
                if found is not None:
                    self.stop(event, keys, "a second YAML document starts here", "Delete the --- line above.")
                found = self.value(event, keys)
        return found

    def value(self, event: Any, keys: Keys) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if (name := str(event.anchor)) not in self.anchors:
                what = f"*{name} names no anchor that is complete above it"
                self.stop(event, keys, what, f"Mark a value with &{name}, or put text in quotes.")
            return self.copy(self.anchors[name], event, keys)
        self.count(getattr(event, "value", None), event, keys)
        if event.tag is not None and event.tag not in _TAGS:
            what = f"the tag {event.tag.replace(_STANDARD, '!!')} is refused: a file holds plain values"
            self.diagnostics.error(keys, what, "Remove the tag, or put text in quotes.", self.place(event))
        if isinstance(event, yaml.MappingStartEvent):
            value: Any = self.mapping(keys)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self.sequence(keys)
        else:
            value = self.scalar(event, keys)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def scalar(self, event: Any, keys: Keys) -> Any:
        tag = (event.tag or "").removeprefix(_STANDARD)
        if tag == "str" or (event.style and not tag):
            return event.value
        if self.is_json and event.value in ("Infinity", "-Infinity"):
            return float(event.value)
        try:
            value = scalars.resolve(".nan" if self.is_json and event.value == "NaN" else event.value)
        except scalars.Unclear as unclear:
            if not self.strict:
                return event.value
            self.diagnostics.error(keys, unclear.args[0], unclear.args[1], self.place(event))
            return Unreadable()
        if not self.strict and isinstance(value, str):
            return scalars.SWITCH_WORDS.get(value.lower(), value)
        if (self.strict or value is not None) and (warning := scalars.warning_for(event.value)):
            self.diagnostics.warn(keys, *warning, self.place(event))
        return float(value) if tag == "float" and type(value) is int else value

    def sequence(self, keys: Keys) -> Any:
        items: list[Any] = []
        events = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            events.append(event)
            items.append(self.value(event, (*keys, len(items))))
        is_checked = self.strict and not self.is_json
        if is_checked and mistakes.check_list(events, keys, self.place(event), self.diagnostics):
            return Unreadable()
        return items

    def mapping(self, keys: Keys) -> Table:
        table, merged, previous = Table(), [], None
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                self.stop(event, keys, "a key must be a name", "Remove doubled { }, or put text in quotes.")
            key, place, start = event.value, self.place(event), next(self.events)
            self.count(key, event, keys)
            has_error = self.strict and mistakes.check_entry(
                previous, event, start, keys, place, self.diagnostics
            )
            previous = start
            if has_error and mistakes.is_empty(start):
                continue
            value = self.value(start, (*keys, key))
            if key == "<<" and not event.style:
                merged += [(item, event) for item in (value if isinstance(value, list) else [value])]
            elif key in table:
                where = f", on lines {table.places[key].line} and {place.line}" if place.line else ""
                self.diagnostics.error((*keys, key), f"this key is given twice{where}", "Keep one.", place)
            else:
                table.put(key, value, place)
        for source, event in merged:
            if not isinstance(source, Table):
                fix = "Write <<: *name, where &name marks a mapping."
                self.stop(event, keys, "<< merges only mappings", fix)
            for key in source:
                if key not in table:
                    table.put(key, source[key], source.places[key])
        return table

    def copy(self, value: Any, event: Any, keys: Keys) -> Any:
        """An alias gets its own copy, so that overriding one place leaves the others alone."""
        self.count(value, event, keys)
        if isinstance(value, list):
            return [self.copy(item, event, (*keys, index)) for index, item in enumerate(value)]
        if not isinstance(value, Table):
            return value
        table = Table()
        for key, item in value.items():
            self.count(key, event, keys)
            table.put(key, self.copy(item, event, (*keys, key)), value.places[key])
        return table

    def count(self, value: Any, event: Any, keys: Keys) -> None:
        self.values += 1
        self.characters += len(value) if isinstance(value, str) else 0
        if len(keys) > bounds.DEPTH:
            what = f"nested deeper than the limit of {bounds.DEPTH} levels"
            self.stop(event, keys[:3], what, "Flatten it.")
        if self.values > bounds.VALUES or self.characters > bounds.CHARACTERS:
            limit = f"{bounds.VALUES:,} keys and values, or {bounds.CHARACTERS:,} characters"
            what = f"this is past the limit of {limit}, counting any aliases in full"
            self.stop(event, keys[:3], what, "Keep data in files of its own, and pass their paths.")

    def place(self, event: Any) -> SourceLocation:
        return self.home.on(event.start_mark.line + 1)

    def stop(self, event: Any, keys: Keys, what: str, fix: str) -> NoReturn:
        self.diagnostics.stop(keys, what, fix, self.place(event))


def read_text(path: Path, place: SourceLocation, diagnostics: Diagnostics) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(bounds.FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        diagnostics.stop((), f"cannot be read: {reason}", "Give the path of a YAML or JSON file.", place)
    if len(content) > bounds.FILE_BYTES:
        what = f"the file is larger than the limit of {bounds.FILE_BYTES:,} bytes"
        fix = "Keep data in files of its own, and pass their paths as parameters."
        diagnostics.stop((), what, fix, place)
    try:
        # As text, since JSON is told by its text, and a mistake is explained by its line.
        return yaml.reader.Reader(content).prefix(len(content)).strip("\ufeff\0")
    except yaml.reader.ReaderError as error:
        what = "a control character" if error.encoding == "unicode" else "a byte that is not UTF-8 text"
        line = place.on(content.count(b"\n", 0, error.position) + 1)
        fix = "Delete it, or save the file as UTF-8."
        diagnostics.stop((), f"{what}, which YAML does not allow", fix, line)
