"""Reads metrics from what a command prints."""

import ast
import contextlib
import json
import math
import re
import warnings
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from difflib import SequenceMatcher

from tune.space import flatten

_LONGEST_LINE = 2**16
_MOST_NAMES, _REMEMBERED = 100, 1000
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[@-Z])|[\x00-\x08\x0b-\x1f]")
# What starts a line afresh: a carriage return, or the escape that moves to its first column.
_REDRAW = re.compile(r"\r|\x1b\[[01]?G")
# A tqdm bar, up to the end of its times and its postfix. A logger may have written on after it.
_BAR = re.compile(r".*\[[\d:]+(?:<[\d:?]+)?, +[\d.?]+ ?(?:\w*/s|s/\w+)[^\]]*\]")
_NUMBER = (
    r"(?>[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+|\.(?=[eE][-+]?\d))?|\.\d+)(?:[eE][-+]?\d+)?"
    r"|[-+]?(?i:nan|inf(?:inity)?)\b)"
)
# Quoted, or inside tensor(...) or np.float32(...). It is no part of a file's name, a time or a fraction.
_VALUE = rf"""["']?\s*[:=]\s*["']?(?:[\w.]{{1,30}}\(\[?)?({_NUMBER})(?!\w|\.\w|[:/-]\d)"""
_NAME_STARTS = r"(?<![\w/.@-])"
_PAIR = re.compile(rf"{_NAME_STARTS}([^\W\d][\w/.@-]{{0,99}}+){_VALUE}")
_SO_FAR = re.compile(r"\b(?:best|lowest|highest|min|max|previous)[ \t]+$", re.IGNORECASE)
_NOT_FINITE = re.compile(r"\b(?:nan|inf)\b", re.IGNORECASE)
_STAND_IN = "987654321.0"


class AmbiguousLine(ValueError):
    """A line gives the metric twice, with different values."""


@dataclass(frozen=True)
class Line:
    """A line as a terminal would show it in the end. Stream 1 is stdout, and 2 is stderr."""

    text: str
    stream: int = 1


class LineSplitter:
    """Turns one stream's bytes into lines, without colours and without what was overwritten."""

    def __init__(self, stream: int) -> None:
        self.stream, self._rest = stream, b""

    def feed(self, data: bytes) -> list[Line]:
        """No data is the end of the stream."""
        *whole, rest = (self._rest + data).split(b"\n")
        if not data and rest and not rest.endswith(b"\r"):
            whole.append(rest)
        # A bar may redraw for hours with no new line.
        self._rest = rest[max(0, rest.rstrip(b"\r").rfind(b"\r")) :][-_LONGEST_LINE:] if data else b""
        texts = (line.rstrip(b"\r")[-_LONGEST_LINE:].decode(errors="replace") for line in whole)
        return [Line(_ESCAPES.sub("", _REDRAW.split(text)[-1]), self.stream) for text in texts]


@dataclass(frozen=True)
class Evaluation:
    """The values of one epoch, and the line that each was read from."""

    values: dict[str, float]
    lines: dict[str, str]
    # The stream, and the words before the metric. One print statement gives lines of one form.
    form: tuple[int, str]


class Reader:
    """Collects values until a line has the metric. With `patterns`, it reads only those and the metric."""

    def __init__(self, metric: str, patterns: Mapping[str, str]) -> None:
        self._metric = metric
        self._patterns = {name: re.compile(pattern) for name, pattern in patterns.items()}
        self._plain = re.compile(_NAME_STARTS + re.escape(metric) + _VALUE)
        self._values: dict[str, float] = {}
        self._lines: dict[str, str] = {}
        self._names = {metric, *patterns}
        # Each value of the metric that has counted, with the forms of the lines that gave it.
        self._counted: deque[tuple[float, set[tuple[int, str]]]] = deque(maxlen=_REMEMBERED)

    def read(self, line: Line) -> Evaluation | None:
        text = line.text[bar.end() :] if (bar := _BAR.match(line.text)) else line.text
        values, before = ({}, "") if self._metric in self._patterns else self._plainly(text)
        for name, pattern in self._patterns.items():
            # A pattern with a percent sign asks for a bar's last state.
            source = line.text if "%" in pattern.pattern else text
            if found := _by_pattern(pattern, source):
                values[name] = found[0]
                before = source[: found[1]] if name == self._metric else before
        form = line.stream, " ".join(re.findall(r"[^\W\d]+", re.sub(_NUMBER, " ", before)))
        if self._metric in values and self._is_repeat(values[self._metric], form):
            return None
        for name, value in values.items():
            if name in self._names or len(self._names) < _MOST_NAMES:
                self._names.add(name)
                self._values[name], self._lines[name] = value, line.text.strip()
        if self._metric not in values:
            return None
        evaluation, self._values, self._lines = Evaluation(self._values, self._lines, form), {}, {}
        return evaluation

    def take(self, names: Iterable[str]) -> tuple[dict[str, float], dict[str, str]]:
        """Takes these names' values and lines out of what has been collected for the next epoch."""
        found = [name for name in names if name in self._values]
        return {n: self._values.pop(n) for n in found}, {n: self._lines.pop(n) for n in found}

    def _plainly(self, text: str) -> tuple[dict[str, float], str]:
        """The line's values, and the text before the metric."""
        values, before = _in_a_dict(text), text.partition("{")[0]
        if self._metric not in values:
            values = values or {m[1]: _number(m[2]) for m in _own(_PAIR, text)}
            values.pop(self._metric, None)
            if found := _own(self._plain, text):
                if len({str(_number(match[1])) for match in found}) > 1:
                    raise AmbiguousLine(text.strip())
                values[self._metric], before = _number(found[0][1]), text[: found[0].start()]
                # The last word of a metric such as `val loss` is no name of its own.
                values = {k: v for k, v in values.items() if not self._metric.endswith(f" {k}")}
        return {k: v for k, v in values.items() if k == self._metric or not self._patterns}, before

    def _is_repeat(self, value: float, form: tuple[int, str]) -> bool:
        """Whether another print statement has given this value, as a logger or a `Saved with ...` does."""
        for counted, forms in self._counted:
            if form not in forms and _same_when_rounded(counted, value):
                forms.add(form)
                return True
        self._counted.append((value, {form}))
        return False


class Completer:
    """Holds an evaluation back for the objectives and constraints that a script prints after the metric.

    The first evaluation shows which those are: it waits for all that it lacks, until the next one comes.
    """

    def __init__(self, reader: Reader, names: Iterable[str]) -> None:
        self._reader, self._trailing = reader, set(names)
        self._held: Evaluation | None = None
        self._is_first = True

    def read(self, line: Line) -> list[Evaluation]:
        whole = []
        if evaluation := self._reader.read(line):
            whole, self._held = self.release(), evaluation
            if self._is_first:
                self._trailing -= evaluation.values.keys()
        if self._held:
            values, lines = self._reader.take(self._trailing - self._held.values.keys())
            self._held.values.update(values)
            self._held.lines.update(lines)
            if self._trailing <= self._held.values.keys():
                whole += self.release()
        return whole

    def release(self) -> list[Evaluation]:
        held, self._held = self._held, None
        if held and self._is_first:
            self._trailing, self._is_first = self._trailing & held.values.keys(), False
        return [held] if held else []


def _own(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """The matches, but for such as `best val_loss`."""
    return [m for m in pattern.finditer(text) if not _SO_FAR.search(text, max(0, m.start() - 20), m.start())]


def _number(text: str) -> float:
    return float(text.replace(",", ""))


def _same_when_rounded(a: float, b: float) -> bool:
    if not (math.isfinite(a) and math.isfinite(b)):
        return False
    coarser = max(int(Decimal(repr(value)).as_tuple().exponent) for value in (a, b))
    # Zeros at the end of a printed number are lost, so it is trusted to have had three digits.
    return abs(a - b) <= min(0.501 * 10.0**coarser, 0.005 * abs(a))


def _in_a_dict(text: str) -> dict[str, float]:
    """The numbers of a JSON or Python dict. Nested ones have dotted names."""
    if span := text[text.find("{") : text.rfind("}") + 1] if "{" in text else "":
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                leaves = {name: str(leaf) for name, leaf in flatten(parse(span)).items()}
                return {name: _number(leaf) for name, leaf in leaves.items() if re.fullmatch(_NUMBER, leaf)}
    return {}


def _by_pattern(pattern: re.Pattern[str], text: str) -> tuple[float, int] | None:
    """The number at the pattern's group, and where it starts."""
    if (found := pattern.search(text)) and found[1] and (number := re.search(_NUMBER, found[1])):
        start = found.start(1) + number.start()
        # A group such as ([\d.]+) would take 1.2 from 1.2e-05.
        exponent = re.match(r"[eE]?[-+]?\d+", text[start + len(number[0]) :])
        whole = number[0] + (exponent[0] if exponent and exponent[0][0] in "eE" else "")
        with contextlib.suppress(ValueError):
            return _number(whole), start
    # A pattern for digits must not pass over a trial that has diverged.
    if (marked := _NOT_FINITE.sub(_STAND_IN, text)) != text and (again := _by_pattern(pattern, marked)):
        return math.nan if abs(again[0]) == float(_STAND_IN) else again[0], again[1]
    return None


def names_with_values(lines: Iterable[str]) -> list[str]:
    return [*dict.fromkeys(pair[1] for line in lines for pair in _PAIR.finditer(line))]


def suggest_pattern(metric: str, lines: Iterable[str]) -> str:
    """A pattern for the number in these lines whose label is most like the metric, the later the better."""
    wanted, best, pattern = " ".join(re.findall(r"[^\W_]+", metric.lower())), 0.0, f"{re.escape(metric)} "
    for line in lines:
        start = 0
        for number in re.finditer(rf"(?<![\w.]){_NUMBER}", line):
            lead, start = line[start : number.start()][-80:], number.end()
            for word in [*re.finditer(r"(?<![\w/])[^\W\d]", lead)][-4:]:
                label = lead[word.start() :]
                words = " ".join(re.findall(r"[^\W_]+", label.lower()))
                if (likeness := SequenceMatcher(None, wanted, words).ratio()) >= best:
                    best, pattern = likeness, re.sub(r"([\\.^$*+?{}\[\]|()])", r"\\\1", label)
                    pattern = re.sub(r"\s{2,}|\t", r"\\s+", pattern)
                    # Or `loss` would be found in `best_loss` too.
                    pattern = ("100%.*" if _BAR.match(line) else "") + r"\b" + pattern
    return pattern + r"([-+\d.e]+)"
