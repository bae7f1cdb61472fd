"""Prints a sweep's progress: a live board of its trials on a terminal or in a notebook, else plain lines."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tune.analysis.findings import Findings
from tune.reporting import formatting, notebook, progress, steering, terminal
from tune.reporting.formatting import harmless
from tune.reporting.table import further_headings, leaders, score_texts
from tune.search.proposer import total_trials
from tune.storage.events import Ended, Event, Steered, Trained
from tune.storage.layout import SweepFolder
from tune.storage.record import Record
from tune.storage.reruns import Reruns
from tune.storage.trials import TrialState
from tune.storage.warnings import add_warnings
from tune.system.invocation import in_notebook
from tune.system.redaction import redact

_SECONDS_BEFORE_PROGRESS, _SECONDS_BETWEEN_LINES = 3, 10


class _Console(Console):
    """A console that goes quiet when its pipe is closed."""

    def on_broken_pipe(self) -> None:
        """A reader that has gone, such as `head`, is no reason to end a sweep."""
        self.quiet = True


class View:
    """Prints a sweep's plan, progress, warnings and result, at the chosen verbosity."""

    def __init__(self, verbosity: int | None = None, diverted: bool = True, aside: bool = False) -> None:
        """With `aside` all goes to stderr, since stdout is for a program to read."""
        self.verbosity = 1 if verbosity is None else verbosity
        # While Ray runs, sys.stdout is the sweep's log. Otherwise it may be a loop's own progress bar.
        out, err = (sys.stdout, sys.stderr) if diverted else (None, None)
        # A notebook's kernel claims to be a terminal, but cannot move the cursor.
        options: dict[str, Any] = {"force_terminal": False} if in_notebook() else {}
        self._out = _Console(file=err if aside else out, soft_wrap=True, force_jupyter=False, **options)
        self._err = _Console(file=err, stderr=True, soft_wrap=True, force_jupyter=False, **options)
        self._display: notebook.Display | None = None
        self._live: Live | None = None
        self._record: Record | None = None
        self._warnings: list[str] = []
        self._folder: SweepFolder | None = None

    @property
    def is_terminal(self) -> bool:
        return self._out.is_terminal and not self._out.is_dumb_terminal

    def say(self, texts: Iterable[str]) -> None:
        self._print(self._out, texts)

    def note(self, text: str) -> None:
        if self.verbosity:
            self._print(self._out, [text])

    def warn(self, text: str) -> None:
        text = redact(text if "warning:" in text.lower() else f"Warning: {text}")
        # Only the board's own console can print above it.
        self._print(self._out if self._live and self._err.is_terminal else self._err, [text], "yellow")
        self._warnings.append(harmless(text.removeprefix("Warning: ")))
        if self._folder:
            add_warnings(self._folder, self._warnings[-1:])

    def keep_warnings(self, folder: SweepFolder) -> None:
        """Stores those so far and all later ones, for the report."""
        self._folder = folder
        add_warnings(folder, self._warnings)

    def show_plan(
        self, record: Record, resumed: bool, notes: list[str], warnings: list[str], watch: str = ""
    ) -> None:
        self._record = record
        self.note("\n".join([*notes, *terminal.plan(record, resumed, watch)]))
        for warning in warnings:
            self.warn(warning)

    def show_event(self, event: Event) -> None:
        record = self._record
        assert record is not None
        single = record.header.kind == "single"
        if isinstance(event, Trained) and (single or self.verbosity > 1):
            self.note(terminal.of_epoch(record, event))
        elif isinstance(event, Steered):
            self.note(f"Steered: {steering.request(event)}")
        elif isinstance(event, Ended) and not single:
            has_board = self._live or self._display
            shown = terminal.is_trouble(event) if has_board else terminal.is_news(record, event)
            if shown:
                self.note(terminal.of_end(record, event))

    def show_rerun(self, reruns: Reruns, event: Event) -> None:
        self.restore_cursor()  # the board is the search's, which is over
        if line := terminal.of_rerun(reruns, event):
            self.note(line)

    def show_leaderboard(self, record: Record, rows: int) -> None:
        self._out.print(_table(record, leaders(record.state, rows), self._out.width), soft_wrap=False)

    def show_state(self, record: Record, lines: list[str]) -> None:
        """Every unfinished trial is listed, since any may be stopped."""
        self.say([*lines, ""])
        sections = {"Unfinished": [*record.state.unfinished.values()]} | leaders(record.state, _ROWS)
        self._out.print(_table(record, sections, self._out.width), soft_wrap=False)

    def show_ending(
        self,
        record: Record,
        mlflow_uri: str | None,
        findings: Findings | None = None,
        model: str | None = None,
    ) -> None:
        self._show_display(record, record.state.seconds)
        self._print(self._out, ["", *terminal.ending(record, mlflow_uri, findings, model)])

    @contextlib.contextmanager
    def live(self) -> Iterator[None]:
        is_sweep = self._record and self._record.header.kind == "sweep"
        with contextlib.ExitStack() as stack:
            if in_notebook() and self.verbosity:
                self._display = notebook.Display()
            elif self.is_terminal and self.verbosity == 1 and is_sweep:
                self._start_live()
                stack.callback(self.restore_cursor)
            yield

    @contextlib.contextmanager
    def progress(self, title: str) -> Iterator[Callable[[str, int, int], None]]:
        """Yield a function that shows how many of some unit are done, once the wait has become noticeable.

        A terminal gets a bar, and a log a line now and then.
        """
        due = time.monotonic() + _SECONDS_BEFORE_PROGRESS

        def show(unit: str, done: int, total: int) -> None:
            nonlocal due
            if not self.verbosity or not total or time.monotonic() < due:
                return
            facts = f"{done:,} of {total:,} {unit}"
            due = time.monotonic() + (0.2 if self.is_terminal else _SECONDS_BETWEEN_LINES)
            if not self.is_terminal:
                self.note(f"{title}: {facts}")
                return
            line = Table.grid(padding=(0, 2))
            line.add_row(Text(title), ProgressBar(total=total, completed=done, width=24), Text(facts))
            with contextlib.suppress(OSError):
                (self._live or self._start_live()).update(line, refresh=True)

        self.restore_cursor()
        try:
            yield show
        finally:
            self.restore_cursor()

    def refresh(self, record: Record, seconds: float) -> None:
        if self._display is not None and self._display.due:
            self._show_display(record, seconds)
        if self._live is not None:
            with contextlib.suppress(OSError):
                self._live.update(board(record, seconds, self._out.width), refresh=True)

    def restore_cursor(self) -> None:
        live, self._live = self._live, None
        if live is not None:
            with contextlib.suppress(OSError):
                live.stop()

    def _start_live(self) -> Live:
        self._live = Live(
            console=self._out,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()
        return self._live

    def _show_display(self, record: Record, seconds: float) -> None:
        if self._display is not None:
            sections, facts = _sections(record), _facts(record, seconds)
            bar = notebook.progress(record.state.done, total_trials(record), facts)
            self._display.show(bar + notebook.table(record, sections), facts)

    def _print(self, console: Console, texts: Iterable[str], style: str = "") -> None:
        # Output that cannot be written, to a closed terminal or a full disk, must not cost an epoch.
        with contextlib.suppress(OSError):
            encoded = harmless("\n".join(texts)).encode(console.encoding, "backslashreplace")
            console.print(Text(encoded.decode(console.encoding), style))


_ROWS = 5


def board(record: Record, seconds: float, width: int) -> RenderableType:
    line = Table.grid(padding=(0, 2))
    bar = ProgressBar(total=total_trials(record), completed=record.state.done, width=24)
    line.add_row(bar, Text(_facts(record, seconds)))
    return Group(Text(), line, _table(record, _sections(record), width))


def _sections(record: Record) -> dict[str, list[TrialState]]:
    running = progress.running(record)
    more = f" ({len(running)})" if len(running) > _ROWS else ""
    return {f"Running{more}": running[:_ROWS], **leaders(record.state, _ROWS)}


def _facts(record: Record, seconds: float) -> str:
    return "   ".join(progress.facts(record, seconds))


def _table(record: Record, sections: dict[str, list[TrialState]], width: int) -> RenderableType:
    config = record.config
    if not any(sections.values()):
        return Text()
    searched = {t.number: config.params.searched(t.params) for trials in sections.values() for t in trials}
    table = Table(box=None, pad_edge=False, header_style="dim")
    scores = [formatting.value(name, 24) for name in (config.metric, *further_headings(record.state))]
    for heading in ("", "trial", "status", "epochs", *scores):
        table.add_column(
            Text(heading), justify="left" if heading in ("", "status") else "right", no_wrap=True
        )
    room, paths = width - 42 - len(scores[0]) - sum(max(7, len(name)) + 2 for name in scores[1:]), []
    for path in dict.fromkeys(path for settings in searched.values() for path in settings):
        values = [formatting.value(s[path], 16) for s in searched.values() if path in s]
        cells = [formatting.value(path, 24), *values]
        room -= max(map(len, cells)) + 2
        if room >= 0:
            paths.append(path)
            table.add_column(Text(cells[0]), justify="right", no_wrap=True)
    for title, trials in sections.items():
        for index, trial in enumerate(trials):
            own = searched[trial.number]
            epochs = f"{len(trial.training.epochs)}/{trial.max_epochs}"
            cells = [str(trial.number), trial.status, epochs, *score_texts(trial)]
            cells += [formatting.value(own[path], 16) if path in own else "" for path in paths]
            style = "bold green" if title.startswith(("Leaders", "Front")) and index == 0 else ""
            table.add_row(Text("" if index else title, "bold"), *(Text(cell, style) for cell in cells))
    return table
