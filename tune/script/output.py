"""Reads what a command prints, in blocks of lines, so that it keeps up with any amount."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import islice

from tune.script.parsing import Parser, Reading

# A longer line is cut into pieces.
_LONGEST_LINE = 2**22
# How much of the text before an evaluation is searched for names that the space does not use.
_KEPT_CHARACTERS, _MOST_KINDS_OF_LINE = 2**18, 200
_LAST_LINES, _SHOWN_CHARACTERS = 200, 300
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[@-Z])|[\x00-\x08\x0b-\x1f]")
_CONTROLS = bytes([*range(9), *range(11, 32)])
# What starts a line afresh: a carriage return, or the escape that moves to its first column.
_REDRAW = re.compile(r"\r|\x1b\[[01]?G")
_NO_DIGITS = str.maketrans("", "", "0123456789")


class Lines:
    """Turns one stream's bytes into whole lines, as a terminal would show them in the end."""

    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, data: bytes) -> str:
        """The lines that are now complete, each with its end. No data is the end of the stream."""
        rest, known = self._rest, len(self._rest)
        rest += data if data or not rest or rest.endswith(b"\r") else b"\n"
        end = rest.rfind(b"\n", known) + 1
        whole = bytes(rest[:end])
        del rest[:end]
        # A bar may redraw for hours with no new line.
        if b"\r" in data:
            del rest[: max(0, rest.rstrip(b"\r").rfind(b"\r"))]
        if len(rest) > _LONGEST_LINE:
            cut = rest.rfind(b",", -1000) + 1 or len(rest) - 1000
            whole += rest[:cut] + b"\n"
            del rest[:cut]
        text = whole.decode(errors="replace")
        if len(whole.translate(None, _CONTROLS)) == len(whole):
            return text
        return "\n".join(_ESCAPES.sub("", _REDRAW.split(line.rstrip("\r"))[-1]) for line in text.split("\n"))


class Output:
    """Parses at once only the lines that have one of the space's names. The rest wait for an evaluation."""

    def __init__(self, parser: Parser | None) -> None:
        self._parser = parser
        self._waiting: deque[str] = deque()
        self._size = 0
        self.last: deque[str] = deque(maxlen=_LAST_LINES)

    def read(self, text: str, stream: int) -> Iterator[Reading]:
        """Raises AmbiguousMetric. With no parser it only keeps the last lines."""
        newest = text[-_LAST_LINES * 100 :].split("\n")[-_LAST_LINES:]
        self.last += [line[:_SHOWN_CHARACTERS].rstrip() for line in newest if line and not line.isspace()]
        if (parser := self._parser) is None:
            return
        start = end = 0
        for line in text.split("\n") if parser.may_have(parser.metric, text) else ():
            begin, end = end, end + len(line) + 1
            if parser.may_have(parser.metric, line):
                reading = parser.parse(line, stream)
                if parser.metric in reading.values:
                    yield from self._pass(parser, text[start:begin])
                    yield from self._others(parser)
                    yield reading
                    start = end
        yield from self._pass(parser, text[start:])

    def _pass(self, parser: Parser, text: str) -> Iterator[Reading]:
        """Of each wanted name, the first value may complete the last evaluation, and the last the next."""
        found: dict[int, Reading] = {}
        for name in (name for name in parser.wanted if text and parser.may_have(name, text)):
            lines = [(at, line) for at, line in enumerate(text.split("\n")) if parser.may_have(name, line)]
            for order in (lines, lines[::-1]):
                readings = ((at, parser.parse(line)) for at, line in order)
                found |= islice(((at, one) for at, one in readings if name in one.values), 1)
        yield from (found[at] for at in sorted(found))
        if text:
            self._waiting.append(text[-_KEPT_CHARACTERS:])
            self._size += len(self._waiting[-1])
        while self._waiting and self._size - len(self._waiting[0]) > _KEPT_CHARACTERS:
            self._size -= len(self._waiting.popleft())

    def _others(self, parser: Parser) -> Iterator[Reading]:
        """Lines that differ only in their digits have the same names, so the last of them is enough."""
        text, self._size = "".join(self._waiting), 0
        self._waiting.clear()
        kinds: dict[str, str] = {}
        for kind, line in zip(
            text.translate(_NO_DIGITS).split("\n")[::-1], text.split("\n")[::-1], strict=True
        ):
            kinds.setdefault(kind, line)
        for line in [*filter(None, kinds.values())][:_MOST_KINDS_OF_LINE][::-1]:
            reading = parser.parse(line)
            for name in (parser.metric, *parser.wanted):
                reading.values.pop(name, None)
            yield reading
