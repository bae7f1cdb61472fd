"""Finds the values in one line of a command's output, and proposes patterns for `read`."""

import ast
import contextlib
import json
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import NamedTuple

from tune.space import flatten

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
# Where a logger says that it was called: trainer.py:4208, __main__:train:42, [trainer:42] or train:42 - ...
_SOURCE_LINE = re.compile(
    r"\w\.(?:py|pyx|cc|cpp|cu|c|h|go|rs|jl|js|lua|R):\d+|(?<=\w):[\w<>.]+:\d+\b(?!\.)|\w:\d+(?=\]| - | \| )"
)
_SO_FAR = re.compile(r"\b(?:best|lowest|highest|min|max|previous)[ \t_]+$", re.IGNORECASE)
_NOT_FINITE = re.compile(r"\b(?:nan|inf)\b", re.IGNORECASE)
_STAND_IN = "987654321.0"
_COUNTERS = [
    re.compile(rf"""(?i)(?<![a-z])({names})["']?[\s:=\[#]*["']?(\d+(?:\.\d+)?)""")
    for names in ("step|iter|iteration|update", "epoch|round|episode")
] + [re.compile(r"^\s*(\[?)(\d+)[\]:/]")]
_SPLIT = re.compile(
    r"(?i)(?<![\w/.-])(?:train(?:ing)?|val(?:id|idation)?|eval(?:uation)?|test|dev)(?![\w/.-]|['\"]:)"
)
# Words of a log's prefix that change while the statement stays the same.
_CHANGING = {*"Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec Mon Tue Wed Thu Fri Sat Sun AM PM".split()}  # noqa: SIM905
_GROUP = r"([-+\d.e]+)"


class Place(NamedTuple):
    """Where a value was found."""

    line: str
    start: int
    value: float


class AmbiguousMetric(ValueError):
    """The metric comes with different values, and nothing says which is meant."""

    def __init__(self, how: str, places: Sequence[Place]) -> None:
        super().__init__(how)
        self.places = places


@dataclass
class Reading:
    """The values of one line of output, or of one row of a log."""

    values: dict[str, float]
    line: str
    # With the metric: where it starts, and the words that tell its print statement from another.
    start: int = 0
    words: tuple[str, ...] = ()
    stream: int = 1
    # The epoch or step that the line names, after the word for it.
    counter: tuple[str, float] | None = None
    # The step that a logging library has stored with it.
    step: float | None = None
    time: float = 0.0
    # False if it came together with other evaluations, so that its time says nothing.
    is_timely: bool = field(default=True, compare=False)


class Parser:
    """Reads the lines of one command.

    Args:
        metric: The name that ends an epoch.
        wanted: The other names that the space uses.
        patterns: The space's `read`. With any, only they and the space's names are read.
        step: The name that counts steps. It may stand before its number with only a space, as in `step 250`.
    """

    def __init__(
        self,
        metric: str,
        wanted: Iterable[str] = (),
        patterns: Mapping[str, str] | None = None,
        step: str | None = None,
    ) -> None:
        self.metric, self.patterns = metric, {name: re.compile(one) for name, one in (patterns or {}).items()}
        self.wanted = {*wanted, *self.patterns, step or metric} - {metric}
        named = {metric, *self.wanted} - self.patterns.keys()
        self._plain = {name: re.compile(_NAME_STARTS + re.escape(name) + _VALUE) for name in named}
        if step and step in self._plain:
            self._plain[step] = re.compile(
                rf"""{_NAME_STARTS}{re.escape(step)}["']?[\s:=\[]+["']?({_NUMBER})"""
            )

    def may_have(self, name: str, text: str) -> bool:
        """A quick look at any number of lines. It never misses one."""
        if (pattern := self.patterns.get(name)) is None:
            return name.rpartition(".")[2] in text  # the rest may be the keys of dicts around it
        lower = text.lower()
        if "nan" in lower or "inf" in lower.replace("info", ""):
            return True
        return re.search(pattern.pattern, text, re.MULTILINE) is not None

    def parse(self, line: str, stream: int = 1) -> Reading:
        """Raises AmbiguousMetric if the line has the metric twice."""
        offset = bar.end() if "/" in line and (bar := _BAR.match(line)) else 0
        text = line[offset:]
        values, places = _in_a_dict(text), list[Place]()
        if self.metric in values and self.metric not in self.patterns:
            found = re.search(re.escape(self.metric.rpartition(".")[2]) + _VALUE, text)
            places = [Place(line, offset + (found.start(1) if found else 0), values[self.metric])]
        else:
            values = values or _pairs(text)
            # The last word of a metric such as `val loss` is no name of its own.
            values = {k: v for k, v in values.items() if not f" {self.metric}".endswith(f" {k}")}
        for name, plain in self._plain.items():
            if name not in values and (matches := _own(plain, text)):
                values[name] = _number(matches[0][1])
                if name == self.metric:
                    places = [Place(line, offset + one.start(1), _number(one[1])) for one in matches]
        if self.patterns:
            values = {name: value for name, value in values.items() if name in self._plain}
        for name, pattern in self.patterns.items():
            # A pattern with a percent sign asks for a bar's last state.
            if hits := _by_pattern(pattern, line, 0 if "%" in pattern.pattern else offset):
                values[name], places = hits[0].value, hits if name == self.metric else places
        if len({str(place.value) for place in places}) > 1:
            raise AmbiguousMetric("a line gives {} twice", places)
        reading = Reading(values, line, stream=stream, counter=_counter(text))
        if places:
            reading.start = places[0].start
            # A dict's keys may come and go.
            reading.words = words_of(line[offset : max(offset, reading.start)].partition("{")[0], text)
        return reading


def words_of(before: str, line: str) -> tuple[str, ...]:
    """The words before a value but for units, and those anywhere in its line that name a part of the data."""
    words = re.findall(r"[^\W\d_]+", re.sub(rf"\d[\w/.%]*|{_NUMBER}", " ", before[-400:]))
    return (*(word for word in words if word not in _CHANGING), *sorted({*_SPLIT.findall(line[:4000])}))


def splits_in(words: Iterable[str]) -> set[str]:
    """Which parts of the data they name, each by its first three letters."""
    return {word[:3].lower() for word in words if _SPLIT.fullmatch(word)}


def _counter(text: str) -> tuple[str, float] | None:
    found = next(filter(None, (pattern.search(text, 0, 4000) for pattern in _COUNTERS)), None)
    return found and (found[1].lower(), float(found[2]))


def _pairs(text: str) -> dict[str, float]:
    places = [found.end() for found in _SOURCE_LINE.finditer(text, 0, 200)]
    return {pair[1]: _number(pair[2]) for pair in _own(_PAIR, text) if pair.end() not in places}


def _own(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """The matches, but for such as `best val_loss`."""
    return [m for m in pattern.finditer(text) if not _SO_FAR.search(text, max(0, m.start() - 20), m.start())]


def _number(text: str) -> float:
    return float(text.replace(",", ""))


def numbers_in(data: Mapping[str, object]) -> dict[str, float]:
    """Those of a row's values that are numbers, or text that is one. Nested ones have dotted names."""
    leaves = {name: str(leaf).strip() for name, leaf in flatten(data).items()}
    return {name: _number(leaf) for name, leaf in leaves.items() if re.fullmatch(_NUMBER, leaf)}


def _in_a_dict(text: str) -> dict[str, float]:
    """The numbers of a JSON or Python dict."""
    if span := text[text.find("{") : text.rfind("}") + 1] if "{" in text else "":
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                return numbers_in(parse(span))
    return {}


def _by_pattern(pattern: re.Pattern[str], line: str, offset: int) -> list[Place]:
    """The number at the pattern's group in each match. A pattern with no word in it asks for the first."""
    text, places = line[offset:], []
    for found in pattern.finditer(text):
        if found[1] and (number := re.search(_NUMBER, found[1])):
            start = found.start(1) + number.start()
            # A group such as ([\d.]+) would take 1.2 from 1.2e-05.
            exponent = re.match(r"[eE][-+]?\d+", text[start + len(number[0]) :])
            with contextlib.suppress(ValueError):
                value = _number(number[0] + (exponent[0] if exponent else ""))
                is_so_far = _SO_FAR.search(text, max(0, found.start() - 20), found.start())
                places.append((bool(is_so_far), Place(line, offset + start, value)))
    if places:
        own = [place for is_so_far, place in places if not is_so_far] or [places[0][1]]
        return own if re.search(r"(?<!\\)[a-zA-Z]{3}", pattern.pattern) else own[:1]
    # A pattern for digits must not pass over a trial that has diverged.
    if (marked := _NOT_FINITE.sub(_STAND_IN, text)) != text:
        again = _by_pattern(pattern, marked, 0)
        return [
            Place(line, offset + one.start, math.nan if abs(one.value) == float(_STAND_IN) else one.value)
            for one in again
        ]
    return []


def names_with_values(lines: Iterable[str]) -> list[str]:
    return [*dict.fromkeys(name for line in lines for name in _pairs(line))]


def likely_places(metric: str, lines: Iterable[str]) -> list[Place]:
    """The numbers in these lines whose label is most like the metric: the last of each kind."""
    wanted, likeness = " ".join(re.findall(r"[^\W_]+", metric.lower())), {}
    for line in lines:
        start = 0
        for number in re.finditer(rf"(?<![\w.]){_NUMBER}", line):
            words, start = re.findall(r"[^\W_]+", line[start : number.start()].lower())[-4:], number.end()
            labels = (" ".join(words[first:]) for first in range(len(words)))
            ratio = max((SequenceMatcher(None, wanted, label).ratio() for label in labels), default=0)
            if ratio and not _SO_FAR.search(line, 0, line.lower().rfind(words[-1], 0, number.start())):
                kind = words_of(line[: number.start()], line)
                likeness[kind] = ratio, Place(line, number.start(), _number(number[0]))
    best = max((ratio for ratio, _ in likeness.values()), default=0)
    return [place for ratio, place in likeness.values() if ratio == best][-3:]


def pattern_for(place: Place, rivals: Sequence[Place]) -> str:
    """A pattern that finds this value, and none of the others."""
    lines = {one.line for one in (place, *rivals)}
    for pattern in (candidates := [*_candidates(place)]):
        starts = [(line, found.start(1)) for line in lines for found in re.finditer(pattern, line)]
        if starts == [(place.line, place.start)]:
            return pattern
    return candidates[-1]


def _candidates(place: Place) -> Iterator[str]:
    """From the shortest label on. The last one spells out the line up to the value."""
    before, after = place.line[: place.start], place.line[place.start :]
    bar = "100%.*" if _BAR.match(place.line) else ""
    own = [*re.finditer(rf"(?<![\w.]){_NUMBER}", before)][-1:]
    starts = [word.start() for word in re.finditer(r"(?<![\w/'])[^\W\d]", before)][-8:]
    # All words since the number before it, or `loss` would be found in lines that were not seen too.
    whole = [start for start in starts if not own or start >= own[0].end()][-2:][:1]
    labels = [bar + r"\b" + _general(before[start:]) + _GROUP for start in [*whole, *starts[::-1]]]
    yield from labels
    for word in re.findall(r"[^\W\d_]{2,}", before)[:40] if labels else ():
        yield f"{word}.*{labels[0]}"
    for word in re.findall(r"[^\W\d_]{2,}", after)[:40] if labels else ():
        yield rf"{labels[0]}.*\b{word}\b"
    yield f"^{_general(before)}{_GROUP}"


def _general(text: str) -> str:
    """A pattern for this text with any numbers in it."""
    parts = re.split(rf"(?<![\w.]){_NUMBER}", text)
    escaped = (re.sub(r"([\\.^$*+?{}\[\]|()])", r"\\\1", part) for part in parts)
    return r"[-+\d.e]+".join(re.sub(r"\s{2,}|\t", r"\\s+", part) for part in escaped)
