"""Parses Hydra's override expressions, such as `tag(log, interval(1e-4, 1))`, into values and calls."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tune.space import bounds, scalars
from tune.space.scalars import Unclear

_QUOTED = re.compile(r"""'((?:\\.|[^'\\])*)'|"((?:\\.|[^"\\])*)\"""", re.S)
_CALL = re.compile(r"([A-Za-z_]\w*)\s*\(")
_ARGUMENT_NAME = re.compile(r"\s*([A-Za-z_]\w*)\s*=")
_KEY = re.compile(r"\s*([^\s,:{}\[\]()'\"]+)\s*:")
_UNQUOTED = re.compile(r"""(?:\$\{[^{}]*\}|\\.|[^,()\[\]{}'"=\\])+""")
_KEYWORDS = {"null": None, "true": True, "false": False, "inf": float("inf"), "-inf": float("-inf")}
_IS_NUMBER = re.compile(r"[-+]?(?!0[0-9_])[0-9._]+([eE][-+]?[0-9]+)?").fullmatch


@dataclass(frozen=True)
class Call:
    """A function call in an expression, with its positional and named arguments."""

    name: str
    arguments: list[Any]
    named: dict[str, Any]


def parse_expression(text: str) -> Any:
    parser = _Parser(text)
    items = [parser.element(0)]
    while parser.take(","):
        items.append(parser.element(0))
    if text[parser.at :].strip():
        raise parser.fault("the end")
    return items[0] if len(items) == 1 else Call("choice", items, {})


class _Parser:
    """A recursive-descent parser for one expression."""

    def __init__(self, text: str) -> None:
        self.text, self.at, self.elements = text, 0, 0

    def element(self, depth: int) -> Any:
        self.elements += 1
        if depth > bounds.DEPTH // 2 or self.elements > bounds.VALUES:
            raise Unclear("this expression is past the limits on size and nesting", "Simplify it.")
        if self.take("["):
            return [self.element(depth + 1) for _ in self.items("]")]
        if self.take("{"):
            return {self.key(): self.element(depth + 1) for _ in self.items("}")}
        if quoted := self.match(_QUOTED):
            return re.sub(r"\\(['\"])", r"\1", quoted[1] or quoted[2] or "")
        if call := self.match(_CALL):
            return self.call(call[1], depth)
        if token := self.match(_UNQUOTED):
            return _primitive(token[0].strip())
        raise self.fault("a value")

    def call(self, name: str, depth: int) -> Call:
        call = Call(name, [], {})
        for _ in self.items(")"):
            if named := self.match(_ARGUMENT_NAME):
                call.named[named[1]] = self.element(depth + 1)
            else:
                call.arguments.append(self.element(depth + 1))
        return call

    def key(self) -> str:
        if key := self.match(_KEY):
            return key[1]
        raise self.fault("a key")

    def items(self, closer: str) -> Iterator[None]:
        """Yields before each item of a comma-separated list, and steps over its end."""
        if self.take(closer):
            return
        yield
        while self.take(","):
            yield
        if not self.take(closer):
            raise self.fault(f"a comma or {closer}")

    def take(self, token: str) -> bool:
        while self.text[self.at : self.at + 1].isspace():
            self.at += 1
        found = self.text.startswith(token, self.at)
        self.at += len(token) * found
        return found

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def fault(self, expected: str) -> Unclear:
        rest = self.text[self.at :].strip()[:30]
        what = f"expected {expected} {f'at {rest!r}' if rest else 'at the end'} in {self.text[:80]!r}"
        return Unclear(what, "Match the brackets and commas, and put text with special characters in quotes.")


def _primitive(token: str) -> Any:
    if token.lower() in _KEYWORDS:
        return _KEYWORDS[token.lower()]
    return scalars.resolve(token) if _IS_NUMBER(token) else re.sub(r"\\([ ,:=()\[\]{}\\])", r"\1", token)
