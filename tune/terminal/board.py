"""The live view: progress, running trials and the leaderboard."""

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tune.record.record import Record
from tune.record.state import TrialState
from tune.search.proposer import planned_trials
from tune.terminal import words

_ROWS = 5


def board(record: Record, seconds: float, width: int) -> RenderableType:
    running = [trial for trial in record.state.unfinished.values() if trial.status == "running"]
    parts = [Text(), _progress(record, seconds, bool(running))]
    more = f" ({len(running)})" if len(running) > _ROWS else ""
    sections = {f"Running{more}": running[:_ROWS], "Leaders": record.state.leaders(_ROWS)}
    return Group(*parts, _table(record, sections, width))


def leaderboard(record: Record, rows: int, width: int) -> RenderableType:
    return _table(record, {"Leaders": record.state.leaders(rows)}, width)


def seconds_left(record: Record, seconds: float) -> float | None:
    """Goes by the pace of this launch. The first trials pass rungs easily, so it starts on the high side."""
    state, planned, limit = record.state, planned_trials(record.space), record.space.limits.time
    launched = record.header.launches[-1].time
    left = [trial.attempts[0] for trial in state.trials if trial.finished or trial.waited_at]
    recent = [attempt.began for attempt in left if attempt.began >= launched]
    estimates = [] if limit is None else [max(0.0, limit - seconds)]
    if planned is not None and recent:
        pace = (state.latest - min(recent)) / len(recent)
        estimates.append(pace * max(0, planned - state.done))
    return min(estimates, default=None)


def _progress(record: Record, seconds: float, running: bool) -> RenderableType:
    state, planned = record.state, planned_trials(record.space)
    done, left = state.done, seconds_left(record, seconds)
    facts = [
        f"{done}/{max(planned, done)} trials" if planned else words.count(done, "trial"),
        words.duration(seconds),
    ]
    if not running:
        facts.append("starting workers" if planned is None or done < planned else "closing")
    elif left is not None:
        facts.append(f"about {words.duration(left)} left")
    line = Table.grid(padding=(0, 2))
    line.add_row(ProgressBar(total=planned, completed=done, width=24), Text("   ".join(facts)))
    return line


def _table(record: Record, sections: dict[str, list[TrialState]], width: int) -> RenderableType:
    space = record.space
    if not any(sections.values()):
        return Text()
    searched = {t.number: space.params.searched(t.params) for trials in sections.values() for t in trials}
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in ("", "trial", "status", "epochs", words.value(space.metric, 24)):
        table.add_column(
            Text(heading), justify="left" if heading in ("", "status") else "right", no_wrap=True
        )
    room, paths = width - 42 - min(24, len(space.metric)), []
    for path in dict.fromkeys(path for settings in searched.values() for path in settings):
        cells = [words.value(path, 24), *(words.value(s[path], 16) for s in searched.values() if path in s)]
        room -= max(map(len, cells)) + 2
        if room >= 0:
            paths.append(path)
            table.add_column(Text(cells[0]), justify="right", no_wrap=True)
    for title, trials in sections.items():
        for index, trial in enumerate(trials):
            own = searched[trial.number]
            cells = [
                str(trial.number),
                trial.status,
                f"{len(trial.epochs)}/{space.epochs}",
                words.score(trial.score),
            ]
            cells += [words.value(own[path], 16) if path in own else "" for path in paths]
            style = "bold green" if title == "Leaders" and index == 0 else ""
            table.add_row(Text("" if index else title, "bold"), *(Text(cell, style) for cell in cells))
    return table
