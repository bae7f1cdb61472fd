"""A space file in the making: its keys and ranges, and the notes that become its comments."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any

from tune.config.command import split
from tune.config.settings import Settings
from tune.config.yaml.from_python import from_python
from tune.space import Unclear, brief, inline, is_number, kind_of, scalars
from tune.space.diagnostics import Diagnostics, Keys, Table, dotted
from tune.space.scales import exact
from tune.system.redaction import redact

MODES = {"minimize": "min", "maximize": "max"}
Say = Callable[[str], None]
_ORDER = [*Settings.model_fields, "first_trials", "params"]


class Draft:
    """A space file that a converter is filling in, with notes on what it could not convert."""

    def __init__(
        self, title: str, diagnostics: Diagnostics, given: Collection[str], program: str | None
    ) -> None:
        self.title = title
        # The keys that the user's arguments will set, and the script if they name one.
        self.given, self.program = given, program
        # The numbers of epochs in the application's own config, by their keys there.
        self.stated_epochs: dict[str, int] = {}
        self.diagnostics = diagnostics  # about the source file
        self.document = Table()
        self.document.put("params", Table(), diagnostics.home)
        self.notes: list[str] = []
        self._above: dict[Keys, list[str]] = defaultdict(list)
        self._beside: dict[Keys, str] = {}

    def put(self, keys: Keys, value: Any, source: Keys = (), was: str = "") -> None:
        """Sets a key of the new file from the keys `source` of the old one."""
        place, table = self.diagnostics.place(source), self.document
        for key in map(str, keys[:-1]):
            if key not in table:
                table.put(key, Table(), place)
            table = table[key]
        table.put(str(keys[-1]), from_python(value, place, self.diagnostics, keys), place)
        if was:
            self._beside[keys] = was

    @property
    def wants_command(self) -> bool:
        return "trainable" not in self.given and "command" not in self.given

    def put_command(self, words: list[str], source: Keys = ()) -> None:
        """As one line, unless that would be read back as other words."""
        text = " ".join(words)
        try:
            is_plain = split(text) == words
        except ValueError:
            is_plain = False
        if words and self.wants_command:
            self.put(("command",), text if is_plain else words, source)

    def note(self, source: Keys, text: str, above: Keys = ()) -> None:
        """Says something about a key of the old file, on standard error and in a comment."""
        subject = f"{dotted(source)}: " if source else ""
        self.notes.append(_one_line(f"{self.diagnostics.place(source)}: {subject}{text}"))
        self._above[above].append(subject + text)

    def drop(self, source: Keys, why: str = "") -> None:
        self.note(source, f"not carried over. {why}".strip())

    def drop_others(self, table: Table, known: set[str], source: Keys) -> None:
        for key, value in table.items():
            if key not in known and value is not None:
                self.drop((*source, key))

    def forget(self, key: str) -> None:
        """Drop the comment on a key that the command line has replaced."""
        self._beside = {keys: was for keys, was in self._beside.items() if dotted(keys) != key}

    def to_yaml(self) -> str:
        document = {key: self.document[key] for key in _ORDER if key in self.document}
        notes = dict(self._above)
        body = list(self._lines(document, (), notes))
        # A note whose key is not in the file goes to the top, so that none is lost.
        loose = [text for texts in notes.values() for text in texts]
        head = [line for text in (self.title, *loose) for line in _comment(text, "")]
        return "\n".join([*head, "", *body, ""])

    def _lines(self, table: dict[str, Any], under: Keys, notes: dict[Keys, list[str]]) -> Iterator[str]:
        """Takes each note that it writes out of `notes`."""
        indent = "  " * len(under)
        for key, value in table.items():
            keys = (*under, key)
            for text in notes.pop(keys, ()):
                yield from _comment(text, indent)
            if _is_block(keys, value):
                yield f"{indent}{inline(key)}:"
                yield from self._lines(value, keys, notes)
            else:
                was = f"  # {_one_line(self._beside[keys])}" if keys in self._beside else ""
                yield f"{indent}{inline(key)}: {inline(value)}{was}"


def constant(value: Any) -> Any:
    """A value that the space file passes on as it is, whatever it looks like."""
    return value if _is_inert(value) else {"literal": value}


def _is_inert(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_inert, value))
    return not isinstance(value, dict) and "${" not in str(value)


def _is_block(keys: Keys, value: Any) -> bool:
    return keys[0] == "params" and isinstance(value, dict) and bool(value) and not kind_of(value)


def _comment(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        _one_line(text), 110, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}#   "
    )


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in redact(text))


def number(spec: dict[str, Any], key: str, default: float | None = None) -> Any:
    """A number in quotes counts: people quote 1e-5 because YAML 1.1 readers take it for text anyway."""
    value = default if spec.get(key) is None else spec[key]
    if value is None:
        raise Unclear(f"{key} is missing", f"Add {key}.")
    value = scalars.resolve(value) if isinstance(value, str) else value
    if not is_number(value):
        raise Unclear(f"{key} must be a finite number, got {brief(value)}", "Write a number, such as 0.001.")
    return value


def span(kind: str, low: float, high: float, **beside: float) -> Any:
    """A range, or just its value when it has only one."""
    if low == high and "round" not in beside:
        return low if kind.endswith("int") else float(low)
    return {kind: [low, high], **beside}


def stepped(low: float, high: float, step: float, *, include_high: bool) -> Any:
    """Steps from `low`, ending on the last one that is reached."""
    if step <= 0 or high < low or (high == low and not include_high):
        what = f"there are no values from {brief(low)} to {brief(high)} in steps of {brief(step)}"
        raise Unclear(what, "Put the low end first, with a step above 0.")
    steps, rest = divmod(exact(high) - exact(low), exact(step))
    last = exact(low) + exact(step) * (steps if rest or include_high else steps - 1)
    if all(isinstance(value, int) for value in (low, high, step)):
        return span("int", low, int(last), **({} if step == 1 else {"step": step}))
    return span("uniform", low, float(last), step=step)
