"""The leaderboard's rows and columns, and `trials.csv`."""

import csv
import io
import json
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from tune.reporting import formatting
from tune.scoring.objective import Objective
from tune.space import flatten
from tune.storage.explanations import why
from tune.storage.record import Record
from tune.storage.state import SweepState
from tune.storage.trials import TrialState
from tune.system.redaction import redact_data

# A text, and the number by which it is sorted.
Cell = tuple[str, float | None]


def leaders(state: SweepState, count: int) -> dict[str, list[TrialState]]:
    """The trials to show of a sweep, under their title."""
    if not state.objective.others:
        return {"Leaders": state.leaders(count)}
    front = state.front
    step = max(1.0, (len(front) - 1) / max(1, count - 1))  # from end to end
    shown = [front[round(place * step)] for place in range(min(count, len(front)))]
    return {"Front" if len(shown) == len(front) else f"Front ({len(front)})": shown}


def _further(objective: Objective) -> list[tuple[str, Callable[[TrialState], Cell]]]:
    """The columns that follow the score on every leaderboard: a heading, and its cell for a trial."""
    columns: list[tuple[str, Callable[[TrialState], Cell]]] = []
    if objective.repeats > 1:
        columns.append(("±", _spread))
        columns.append(("repeats", lambda t: (f"{t.repeats_done}/{objective.repeats}", t.repeats_done)))
    return columns + [(name, partial(_reported, name)) for name in objective.names[1:]]


def _spread(trial: TrialState) -> Cell:
    return "" if trial.spread is None else formatting.difference(trial.spread, trial.score), trial.spread


def _reported(name: str, trial: TrialState) -> Cell:
    value = (trial.values | trial.scores).get(name)
    return "" if value is None else formatting.measure(value), value


def further_headings(state: SweepState) -> list[str]:
    return [heading for heading, _ in _further(state.objective)]


def further_cells(trial: TrialState) -> list[Cell]:
    return [cell(trial) for _, cell in _further(trial.objective)]


def score_texts(trial: TrialState) -> list[str]:
    """The score, and the text under each of `further_headings`."""
    return [formatting.score(trial.score), *(text for text, _ in further_cells(trial))]


def further_columns(
    state: SweepState, trials: Iterable[TrialState], taken: Collection[str]
) -> list[dict[str, Any]]:
    """For each trial, what a table of data has beside its own columns, whose names are `taken`.

    Each reported metric is there under its own name, or under `metrics.NAME` if that is taken.
    """
    objective, front, rows = state.objective, {trial.number for trial in state.front}, []
    names = dict.fromkeys(name for trial in state.trials for done in trial.epochs for name in done.values)
    for trial in trials:
        row: dict[str, Any] = {"front": trial.number in front} if objective.others else {}
        if objective.repeats > 1:
            row |= {"spread": trial.spread, "repeats": trial.repeats_done}
        values = trial.values
        rows.append(row | {f"metrics.{n}" if n in taken or n in row else n: values.get(n) for n in names})
    return rows


def as_csv(record: Record) -> str:
    trials = record.state.leaderboard
    params = [flatten(trial.params) for trial in trials]
    paths = list(dict.fromkeys(path for own in params for path in own))
    headings = ["trial", "status", "score", "best_epoch", "epochs", *(f"params.{p}" for p in paths), "note"]
    further = further_columns(record.state, trials, headings)
    text = io.StringIO()
    rows = csv.writer(text)
    rows.writerow([*headings, *map(_cell, next(iter(further), ()))])
    for trial, own, more in zip(trials, params, further, strict=True):
        cells = [_cell(own[path]) if path in own else None for path in paths]
        facts = [trial.number, trial.status, trial.score, trial.best_epoch, len(trial.epochs)]
        rows.writerow([*facts, *cells, _cell(why(trial)), *more.values()])
    return text.getvalue()


def _cell(value: Any) -> str:
    value = redact_data(value)
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run text that starts like a formula. The apostrophe makes it show it instead.
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
