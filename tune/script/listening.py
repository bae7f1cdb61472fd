"""All that one rank hears from its command: the output, and the log that `read_from` names."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from io import FileIO
from pathlib import Path

from tune.errors import CommandError
from tune.protocol.job import Command
from tune.scoring.objective import Objective
from tune.script import logs
from tune.script.output import Lines, Output
from tune.script.parsing import (
    AmbiguousMetric,
    Parser,
    Place,
    Reading,
    likely_places,
    names_with_values,
    numbers_in,
    pattern_for,
    words_of,
)
from tune.system.redaction import redact, redact_bytes

_SHOWN_LINES, _SHOWN_CHARACTERS, _SHOWN_NAMES = 10, 160, 8
_COUNTERS = ("global_step", "step", "iteration", "iter", "epoch")


class Listener:
    """Writes the trial's log, and gives the readings.

    Args:
        command: Says where the metrics are.
        objective: Has their names.
        scratch: A folder for the command's MLflow store.
        log: The trial's `log.txt`.
        rank: Marks this command's lines there.
        echoes: Whether the output is shown in the terminal too.
    """

    def __init__(
        self, command: Command, objective: Objective, scratch: Path, log: FileIO, rank: int, echoes: bool
    ) -> None:
        self._command, self._metric, self._scratch = command, objective.metric, scratch
        self._log, self._prefix, self._echoes = log, f"[rank {rank}] " * bool(rank), echoes
        step = command.step and command.step.name
        self._parser = Parser(self._metric, objective.names, command.read, step)
        self.mlflow = logs.Mlflow(scratch)
        self._source = (
            None if command.read_from == "output" else self._log_for(command.read_from, self.mlflow)
        )
        self._output, self._lines = Output(None if self._source else self._parser), {1: Lines(), 2: Lines()}
        # The command's files, with their names.
        self._written: dict[str, str] = {}
        self._names: dict[str, None] = {}

    @property
    def is_late(self) -> bool:
        return self._source is not None and self._source.is_late

    def notice(self, path: str, name: str, is_new: bool | None) -> None:
        self._written[path] = name
        for log in {self.mlflow, self._source or self.mlflow}:
            log.notice(path, name, is_new)

    def hear(self, output: Sequence[tuple[int, bytes]], now: float, is_over: bool) -> list[Reading]:
        """Raises AmbiguousMetric."""
        readings: list[Reading] = []
        texts = [(stream, data, self._lines[stream].feed(data)) for stream, data in output]
        texts += [(stream, b"", lines.feed(b"")) for stream, lines in self._lines.items() if is_over]
        for stream, data, text in texts:
            with contextlib.suppress(OSError):  # a full disk is reported by the journal
                marked = re.sub("(?m)^(?=.)", self._prefix, text) if self._prefix else text
                self._log.write(redact(marked).encode())
                if self._echoes:
                    os.write(stream, redact_bytes(data))
        for stream, _, text in texts:
            readings += self._output.read(text, stream) if text else ()
        readings += map(self._reading, self._source.rows(is_over)) if self._source else ()
        untimed = [reading for reading in readings if not reading.time]
        distinct = {reading.values[self._metric] for reading in untimed if self._metric in reading.values}
        for reading in untimed:
            reading.time, reading.is_timely = now, len(distinct) < 2
        return readings

    def tail(self) -> str:
        lines = [f"  {line}" for line in self.last_lines]
        return "\n".join(["Its last lines:", *lines]) if lines else "It printed nothing."

    @property
    def last_lines(self) -> list[str]:
        return [*self._output.last][-_SHOWN_LINES:]

    def no_metric(self) -> CommandError:
        """For a command that has ended without it. It looks everywhere, and says what to write."""
        metric, source, last = self._metric, self._command.read_from, [*self._output.last]
        what = f"the command ended without printing {metric}"
        if self._source:
            what = f"the command ended without logging {metric} to {source}"
        elif metric in self._command.read:
            what = f"no line of the command's output matches read.{metric}"
        elif fraction := re.search(rf"{re.escape(metric)} ?[:=] *(\d+)/\d+", "\n".join(last)):
            what = f"the command prints a fraction, {fraction[0]}. A pattern can read the {fraction[1]}"
        printed = names_with_values(last)
        found = {"output": printed if self._source else [], **dict(self._survey()), source: [*self._names]}
        found = {place: names for place, names in found.items() if names}
        known = [*printed, *(name for names in found.values() for name in names)]
        for place, name in _nearest(metric, found):
            if not get_close_matches(metric, printed, cutoff=0.8) or self._source or name == metric:
                lines = [f"read_from: {_quoted(place)}"] * (place != source)
                lines += [f"metric: {_quoted(name)}"] * (name != metric)
                what += f". It has {name} in {place}. Write:" + "".join(f"\n    {line}" for line in lines)
                return CommandError(what, self.tail(), no_metric=True, printed=known, ends_sweep=bool(lines))
        if places := [] if self._source else likely_places(metric, last):
            what += (
                f". Try {_read_line(metric, places[0], ())}" if len(places) == 1 else _choices(metric, places)
            )
        for place, names in found.items():
            what += f"\n    With read_from: {_quoted(place)} there are {', '.join(names[:_SHOWN_NAMES])}"
        return CommandError(what, self.tail(), no_metric=True, printed=known)

    def ambiguity(self, error: AmbiguousMetric) -> CommandError:
        what = str(error).format(self._metric) + _choices(self._metric, error.places)
        return CommandError(what, self.tail(), ends_sweep=True)

    def _log_for(self, source: str, mlflow: logs.Mlflow) -> logs.Log:
        named = {"tensorboard": logs.TensorBoard(), "wandb": logs.Wandb(), "mlflow": mlflow}
        return named.get(source) or logs.Tables(source)

    def _survey(self) -> Iterator[tuple[str, list[str]]]:
        """Each `read_from` under which the command has logged something, with the names."""
        tables = (re.sub(r"\d+(?:[-_:.T]\d+)*", "*", name) for name in self._written.values())
        sources = [
            "tensorboard",
            "mlflow",
            "wandb",
            *{name for name in tables if name.endswith((".csv", ".jsonl"))},
        ]
        for source in sources:
            log = self._log_for(source, logs.Mlflow(self._scratch))
            for path, name in self._written.items():
                log.notice(path, name, is_new=None)
            with contextlib.suppress(CommandError):  # its library is not installed
                yield (
                    source,
                    [*dict.fromkeys(name for row in log.rows(True) for name in numbers_in(row.data))],
                )

    def _reading(self, row: logs.Row) -> Reading:
        values = numbers_in(row.data)
        self._names |= dict.fromkeys(values) if len(self._names) < 1000 else {}
        reading = Reading(values, "")
        if self._parser.patterns or not values.keys().isdisjoint({self._metric, *self._parser.wanted}):
            # As a line, so that a pattern can pick rows by their file or by a column such as `split`.
            line = f"{row.place} {json.dumps(row.data, ensure_ascii=False)}".strip()
            reading = self._parser.parse(line) if self._parser.patterns else Reading(values, line)
            if not self._parser.patterns and (at := re.search(rf'{re.escape(self._metric)}": "?', line)):
                reading.start = at.end()
            texts = (value for value in row.data.values() if isinstance(value, str))
            reading.words = words_of(row.place, " ".join(texts))
        named = next(((name, values[name]) for name in _COUNTERS if name in values), None)
        reading.counter = named or (None if row.step is None else ("step", row.step))
        reading.step, reading.time = row.step, (row.times or {}).get(self._metric, 0.0)
        return reading


def _nearest(metric: str, found: dict[str, list[str]]) -> Iterable[tuple[str, str]]:
    """The place and the name that are most like the metric, if any is."""

    def plain(name: str) -> str:
        return re.sub(r"[\W_]+", " ", name.lower())

    pairs = {plain(name): (place, name) for place, names in reversed(found.items()) for name in names}
    exact = [(place, metric) for place, names in found.items() if metric in names]
    ending = [pair for name, pair in pairs.items() if f" {name}".endswith(f" {plain(metric)}")]
    close = [pairs[name] for name in get_close_matches(plain(metric), pairs, n=2, cutoff=0.8)]
    return exact or (ending if len(ending) == 1 else close[:1] if not ending else [])


def _choices(metric: str, places: Sequence[Place]) -> str:
    lines = [". Say which one counts:"]
    for place in places:
        shown = place.line[max(0, place.start - _SHOWN_CHARACTERS + 40) :][:_SHOWN_CHARACTERS].strip()
        others = [other for other in places if other is not place]
        lines += [f"{place.value:g} in: {shown}", f"  {_read_line(metric, place, others)}"]
    return "\n    ".join(lines)


def _read_line(metric: str, place: Place, rivals: Sequence[Place]) -> str:
    pattern = pattern_for(place, rivals).replace("'", "''")
    return f"read: {{{_quoted(metric)}: '{pattern}'}}"


def _quoted(text: str) -> str:
    return text if re.fullmatch(r"\w[\w/.@* -]*", text) else json.dumps(text)
