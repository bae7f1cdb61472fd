"""Shows a sweep in a notebook: its progress as one display that updates, and its leaders as a table."""

import sys
import time
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from tune.reporting import formatting
from tune.reporting.table import further_headings, score_texts
from tune.storage.record import Record
from tune.storage.trials import TrialState

_SECONDS_BETWEEN_UPDATES = 1.0


class Display:
    """One output of the running cell."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._updated = 0.0

    @property
    def due(self) -> bool:
        return time.monotonic() - self._updated > _SECONDS_BETWEEN_UPDATES

    def show(self, html: str, text: str) -> None:
        content, self._updated = {"text/html": html, "text/plain": text}, time.monotonic()
        if self._handle is None:
            self._handle = sys.modules["IPython.display"].display(content, raw=True, display_id=True)
        else:
            self._handle.update(content, raw=True)


def progress(done: int, planned: int | None, facts: str) -> str:
    amount = f' value="{done:d}" max="{max(planned, done):d}"' if planned else ""
    return f"<p><progress{amount}></progress> {escape(facts)}</p>"


def table(record: Record, sections: Mapping[str, Sequence[TrialState]]) -> str:
    """A row for each trial, under its section's title. Empty if there is no trial."""
    config, trials = record.config, [trial for found in sections.values() for trial in found]
    searched = {trial.number: config.params.searched(trial.params) for trial in trials}
    paths = [*dict.fromkeys(path for settings in searched.values() for path in settings)]
    headings = ["", "trial", "status", "epochs", config.metric, *further_headings(record.state), *paths]
    rows = [_row("th", headings)]
    for title, found in sections.items():
        for index, trial in enumerate(found):
            own = searched[trial.number]
            cells = ["" if index else title, str(trial.number), trial.status, str(len(trial.epochs))]
            cells += score_texts(trial)
            rows.append(_row("td", cells + [formatting.value(own[p], 32) if p in own else "" for p in paths]))
    # The classes keep Jupyter from taking a $ for the start of a formula.
    return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>' if trials else ""


def _row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
