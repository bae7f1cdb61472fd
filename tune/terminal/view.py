"""Prints a sweep: a live board on a terminal, plain lines anywhere else."""

import contextlib
import sys
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from tune.answers.findings import Findings
from tune.record.events import Ended, Event, Trained
from tune.record.record import Record
from tune.record.reruns import Reruns
from tune.terminal import closing, lines
from tune.terminal.board import board, leaderboard
from tune.terminal.words import harmless


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader that has gone, such as `head`, is no reason to end a sweep."""
        self.quiet = True


class View:
    def __init__(self, verbosity: int | None = None, diverted: bool = True) -> None:
        self.verbosity = 1 if verbosity is None else verbosity
        # While Ray runs, sys.stdout is the sweep's log. Otherwise it may be a loop's own progress bar.
        out, err = (sys.stdout, sys.stderr) if diverted else (None, None)
        self._out = _Console(file=out, soft_wrap=True, force_jupyter=False)
        self._err = _Console(file=err, stderr=True, soft_wrap=True, force_jupyter=False)
        self._live: Live | None = None
        self._record: Record | None = None

    @property
    def is_terminal(self) -> bool:
        return self._out.is_terminal and not self._out.is_dumb_terminal

    def say(self, texts: Iterable[str]) -> None:
        self._print(self._out, texts)

    def note(self, text: str) -> None:
        if self.verbosity:
            self._print(self._out, [text])

    def warn(self, text: str) -> None:
        text = text if "warning:" in text.lower() else f"Warning: {text}"
        # Only the board's own console can print above it.
        self._print(self._out if self._live and self._err.is_terminal else self._err, [text], "yellow")

    def show_plan(self, record: Record, resumed: bool, notes: list[str], warnings: list[str]) -> None:
        self._record = record
        self.note("\n".join([*notes, *lines.plan(record, resumed)]))
        for warning in warnings:
            self.warn(warning)

    def show_event(self, event: Event) -> None:
        record = self._record
        assert record is not None
        single = record.header.kind == "single"
        if isinstance(event, Trained) and (single or self.verbosity > 1):
            self.note(lines.of_epoch(record, event))
        elif isinstance(event, Ended) and not single:
            shown = lines.is_trouble(event) if self._live else lines.is_news(record, event)
            if shown:
                self.note(lines.of_end(record, event))

    def show_rerun(self, reruns: Reruns, event: Event) -> None:
        self.restore_cursor()  # the board is the search's, which is over
        if line := closing.of_rerun(reruns, event):
            self.note(line)

    def show_leaderboard(self, record: Record, rows: int) -> None:
        self._out.print(leaderboard(record, rows, self._out.width), soft_wrap=False)

    def show_ending(
        self,
        record: Record,
        mlflow_uri: str | None,
        findings: Findings | None = None,
        model: str | None = None,
    ) -> None:
        self._print(self._out, ["", *lines.ending(record, mlflow_uri, findings, model)])

    @contextlib.contextmanager
    def live(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if (
                self.is_terminal
                and self.verbosity == 1
                and self._record
                and self._record.header.kind == "sweep"
            ):
                plain = {"redirect_stdout": False, "redirect_stderr": False}
                self._live = Live(console=self._out, auto_refresh=False, transient=True, **plain)  # type: ignore[arg-type]
                self._live.start()
                stack.callback(self.restore_cursor)
            yield

    def refresh(self, record: Record, seconds: float) -> None:
        if self._live is not None:
            with contextlib.suppress(OSError):
                self._live.update(board(record, seconds, self._out.width), refresh=True)

    def restore_cursor(self) -> None:
        live, self._live = self._live, None
        if live is not None:
            with contextlib.suppress(OSError):
                live.stop()

    def _print(self, console: Console, texts: Iterable[str], style: str = "") -> None:
        # Output that cannot be written, to a closed terminal or a full disk, must not cost an epoch.
        with contextlib.suppress(OSError):
            text = (
                harmless("\n".join(texts))
                .encode(console.encoding, "backslashreplace")
                .decode(console.encoding)
            )
            console.print(Text(text, style))
