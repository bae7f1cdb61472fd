"""How far a sweep has come, for the terminal's board, the live report and programs."""

import time
from collections import Counter
from typing import Any

from tune.analysis.choice import owed, summary_of
from tune.reporting import formatting
from tune.search.proposer import total_trials
from tune.storage.bucket.paths import uri_of
from tune.storage.record import Record
from tune.storage.reruns import Reruns
from tune.storage.trials import TrialState
from tune.storage.warnings import read_warnings
from tune.system.redaction import redact_data


def running(record: Record) -> list[TrialState]:
    return [trial for trial in record.state.unfinished.values() if trial.status == "running"]


def status(record: Record) -> str:
    """`running` also while a driver has yet to record its launch, or trains the reruns."""
    if record.is_driven():
        return "running"
    # The search is recorded as completed before its reruns start.
    is_cut_short = record.state.status == "completed" and owed(record, Reruns(record))
    return "interrupted" if is_cut_short else record.state.status


def seconds_so_far(record: Record) -> float:
    """For an onlooker: the record's own time ends with its latest event."""
    state = record.state
    return state.seconds + max(0.0, time.time() - state.latest) * (state.status == "running")


def seconds_left(record: Record, seconds: float) -> float | None:
    """Estimate the time left from the pace of this launch.

    The first trials pass rungs easily, so it starts on the high side.
    """
    state, planned, limit = record.state, total_trials(record), record.config.limits.time
    launched = record.header.launches[-1].time
    left = [trial.attempts[0] for trial in state.trials if trial.finished or trial.paused_at]
    recent = [attempt.began for attempt in left if attempt.began >= launched]
    estimates = [] if limit is None else [max(0.0, limit - seconds)]
    if planned is not None and recent:
        pace = (state.latest - min(recent)) / len(recent)
        estimates.append(pace * max(0, planned - state.done))
    return min(estimates, default=None)


def facts(record: Record, seconds: float) -> list[str]:
    state, planned = record.state, total_trials(record)
    done, left = state.done, seconds_left(record, seconds)
    said = [
        f"{done}/{max(planned, done)} trials" if planned else formatting.count(done, "trial"),
        formatting.duration(seconds),
    ]
    if state.status != "running" and state.trials:
        said.append(state.status)
    elif not running(record):
        said.append("starting workers" if planned is None or done < planned else "closing")
    elif left is not None:
        said.append(f"about {formatting.duration(left)} left")
    return said


def as_data(record: Record) -> dict[str, Any]:
    """What `json=true` prints: the summary as it would be now, and the progress."""
    state, seconds = record.state, seconds_so_far(record)
    return dict(
        redact_data(summary_of(record)),
        folder=uri_of(record.folder.path) or str(record.folder.path),
        status=status(record),
        seconds=round(seconds, 3),
        seconds_left=seconds_left(record, seconds) if state.status == "running" else None,
        done=state.done,
        total=total_trials(record),
        counts=dict(Counter(trial.status for trial in state.trials)),
        running=[trial.number for trial in running(record)],
        budget=record.config.budget,
        warnings=read_warnings(record.folder),
    )
