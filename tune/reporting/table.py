"""The leaderboard's order, and `trials.csv`."""

import csv
import io
import json
from typing import Any

from tune.search.outcome import why_stopped
from tune.space import flatten
from tune.storage.record import Record
from tune.storage.state import SweepState, TrialState
from tune.system.redaction import redact


def in_order(state: SweepState) -> list[TrialState]:
    """Those that can win from the best to the worst, then the others."""
    return state.leaders(len(state.trials)) + [trial for trial in state.trials if not trial.can_win]


def note(trial: TrialState) -> str:
    return why_stopped(trial) or (trial.error or "").partition("\n")[0]


def as_csv(record: Record) -> str:
    trials = in_order(record.state)
    params = [flatten(trial.params) for trial in trials]
    paths = list(dict.fromkeys(path for own in params for path in own))
    text = io.StringIO()
    rows = csv.writer(text)
    rows.writerow(
        ["trial", "status", "score", "best_epoch", "epochs", *(f"params.{p}" for p in paths), "note"]
    )
    for trial, own in zip(trials, params, strict=True):
        cells = [_cell(own[path]) if path in own else None for path in paths]
        facts = [trial.number, trial.status, trial.score, trial.best_epoch, len(trial.epochs)]
        rows.writerow([*facts, *cells, _cell(note(trial))])
    return redact(text.getvalue())


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run text that starts like a formula. The apostrophe makes it show it instead.
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
