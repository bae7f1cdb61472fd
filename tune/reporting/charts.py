"""The report's charts. A stopped trial is always drawn apart from those that finished."""

import math
from itertools import groupby, pairwise

from tune.analysis.choice import chosen_trial
from tune.analysis.dimensions import Dimension
from tune.analysis.findings import Findings
from tune.reporting import formatting
from tune.reporting.drawing import LETTER_WIDTH, Label, Mark, Plot, Point, Ruler, score_ruler
from tune.scoring.objective import Objective
from tune.storage.events import Launched, Replaced, Trained
from tune.storage.journal import Journal
from tune.storage.record import Record
from tune.storage.state import SweepState
from tune.storage.trials import Attempt, TrialState

MOST_PANELS, MOST_AXES = 24, 10
_UNSUCCESSFUL = ["failed", "interrupted", "diverged", "rejected", "infeasible"]
_LAYERS = [*_UNSUCCESSFUL, "stopped", "waiting", "running", "completed", "front", "defaults", "winner"]


def styled(record: Record) -> list[tuple[TrialState, str]]:
    """Each trial with its style, in the order of drawing: the winner last, and so on top."""
    state, winner = record.state, chosen_trial(record)
    special = {trial.number: "front" for trial in state.front} if state.objective.others else {}
    special |= {t.number: style for t, style in ((state.baseline, "defaults"), (winner, "winner")) if t}
    pairs = [(trial, special.get(trial.number, trial.status)) for trial in state.trials]
    return sorted(pairs, key=lambda pair: _LAYERS.index(pair[1]))


def curves(record: Record) -> Plot:
    config = record.config
    lines = [(trial, style, _curve(trial)) for trial, style in styled(record)]
    # Each trial counts alike, or the many late epochs would push every start off the chart.
    heights = [[value for _, value in points] for _, _, points in lines if points]
    scores = score_ruler([end(values) for values in heights for end in (min, max)], config.mode)
    last = max([config.epochs, *(trial.epoch for trial, _, _ in lines)])  # a resume may have shortened it
    plot = Plot("Learning curves", Ruler(1, last, whole=True), scores).frame("epoch")
    for rung in config.rungs:
        plot.upright(rung, "rung")
    for trial, style, points in lines:
        plot.line(points, style, trial.number)
        if trial.status == "diverged":
            plot.cross(len(trial.epochs), "diverged", trial.number)
        elif trial.was_stopped and len(points) > 1:
            plot.line(points[-1:], style, trial.number)
    return plot


def _curve(trial: TrialState, most: int = 100) -> list[Point]:
    metric = trial.objective.metric
    points: list[Point] = [
        (e.epoch, e.values[metric]) for e in trial.epochs if math.isfinite(e.values.get(metric, math.nan))
    ]
    if len(points) <= most:
        return points
    best = [point for point in points if point[0] == trial.best_epoch]
    return sorted({*points[:: math.ceil(len(points) / most)], *best, points[-1]})


def clock(record: Record) -> dict[float, float]:
    """By each event's time, the seconds that the sweep had run by then, without the gaps between launches."""
    seconds, latest, elapsed = 0.0, None, {}
    for event in Journal(record.folder.journal).read_on():
        if latest is not None and not isinstance(event, Launched):
            seconds += max(0.0, event.time - latest)
        latest, elapsed[event.time] = event.time, seconds
        if isinstance(event, Replaced):
            elapsed |= {done.time: seconds - (event.time - done.time) for done in event.epochs}
    return elapsed


def best_so_far(record: Record, elapsed: dict[float, float]) -> list[Point]:
    state, steps = record.state, list[Point]()
    for trial in sorted((t for t in state.trials if t.can_win), key=lambda t: _scored_by(t).time):
        assert trial.score is not None
        if not steps or state.objective.cost(trial.score) < state.objective.cost(steps[-1][1]):
            moment = elapsed[_scored_by(trial).time]
            steps += [(moment, steps[-1][1]), (moment, trial.score)] if steps else [(moment, trial.score)]
    return steps and [*steps, (max(steps[-1][0], state.seconds), steps[-1][1])]


def _scored_by(trial: TrialState) -> Trained:
    if trial.repeats_done > 1:
        return trial.trainings[trial.repeats_done - 1].epochs[-1]
    return next(done for done in trial.epochs if done.epoch == trial.best_epoch)


def time_ruler(start: float, seconds: float) -> tuple[Ruler, float, str]:
    """A ruler in the unit that suits, the seconds in that unit, and its name."""
    unit, name = (3600, "hours") if seconds > 14400 else (60, "minutes") if seconds > 240 else (1, "seconds")
    return Ruler(min(start, seconds) / unit, seconds / unit), unit, f"{name} since the launch"


def _time_of_trials(state: SweepState, elapsed: dict[float, float]) -> tuple[Ruler, float, str]:
    """A time axis that starts at the first trial. The start-up could fill the chart of a short sweep."""
    began = (elapsed[trial.attempts[0].began] for trial in state.trials if trial.attempts)
    return time_ruler(min(began, default=0), state.seconds)


def progress(record: Record, elapsed: dict[float, float]) -> Plot:
    ruler, unit, name = _time_of_trials(record.state, elapsed)
    plot = Plot("Best score against time", ruler, _scores(record)).frame(name)
    plot.line([(seconds / unit, score) for seconds, score in best_so_far(record, elapsed)], "lead")
    for trial, style in styled(record):
        if trial.score is not None:
            plot.line([(elapsed[_scored_by(trial).time] / unit, trial.score)], style, trial.number)
    return plot


def _scores(record: Record) -> Ruler:
    return score_ruler([t.score for t in record.state.trials if t.score is not None], record.config.mode)


def trade_offs(record: Record) -> list[Plot]:
    """The metric against each other objective, and against each constrained value."""
    state, objective, plots = record.state, record.state.objective, []
    shown = [(trial, style, trial.values | trial.scores) for trial, style in styled(record) if trial.point]
    for name in objective.names[1:]:
        dots = {
            trial.number: ((values[name], values[objective.metric]), style)
            for trial, style, values in shown
            if math.isfinite(values.get(name, math.nan))
        }
        if not dots:
            continue
        front = [dots[trial.number][0] for trial in state.front] if objective.others else []
        across, up = zip(*(dot for dot, _ in dots.values()), strict=True)
        upright, level = _bounds(objective, name), _bounds(objective, objective.metric)
        # The front and the bounds count many times, so that none of them is left out as an outlier.
        scores = score_ruler([*up, *[*level, *(y for _, y in front[-1:])] * len(up)], objective.mode)
        low, high = min([*across, *upright]), max([*across, *upright])
        plot = Plot(f"{objective.metric} against {name}", Ruler(low, high, log=0 < low < high / 30), scores)
        plots.append(plot.frame(name + ", log scale" * plot.x.log))
        for bound in upright:
            plot.upright(bound, "rung")
            plot.labels.append(Label(plot.across(bound), 11, "limit"))
        for bound in level:
            plot.marks.append(Mark(f"M0 {plot.up(bound)}H100", "rung"))
            plot.labels.append(Label(100, plot.up(bound) - 4, "limit", "end"))
        if [*objective.others] == [name]:
            corners = (corner for one, after in pairwise(front) for corner in (one, (one[0], after[1])))
            plot.line([*corners, *front[-1:]], "lead")
        for number, (dot, style) in dots.items():
            plot.line([dot], style, number)
    return plots


def _bounds(objective: Objective, name: str) -> list[float]:
    limits = (limit for limit in objective.constraints if limit.name == name)
    return [bound for limit in limits for bound in (limit.low, limit.high) if bound is not None]


def by_importance(findings: Findings) -> list[Dimension]:
    ordered = list(findings.advice.importance.shares) if findings.advice.importance else findings.dimensions
    return [dimension for dimension in ordered if dimension.values]


def panels(findings: Findings) -> list[Plot]:
    plots, scores, trials = [], _scores(findings.record), styled(findings.record)
    for dimension in by_importance(findings)[:MOST_PANELS]:
        plot = Plot(dimension.label, ruler_for(dimension), scores, height=240)
        plots.append(plot.frame("log scale" if plot.x.log else ""))
        for trial, style in trials:
            if (value := dimension.values.get(trial.number)) is not None:
                # The trials of one option are spread out, so that they do not hide each other.
                value += (trial.number * 0.618 % 1 - 0.5) * 0.4 if plot.x.names else 0
                if trial.score is not None:
                    plot.line([(value, trial.score)], style, trial.number)
                elif trial.finished:
                    plot.cross(value, trial.status, trial.number)
    return plots


def ruler_for(dimension: Dimension) -> Ruler:
    if names := dimension.options:
        return Ruler(-0.4, len(names) - 0.6, names=names)
    values = [dimension.bound(False), dimension.bound(True), *dimension.values.values()]
    log = min(values) > 0 and (dimension.node.axis.log or "lognormal" in dimension.node.written)
    return Ruler(min(values), max(values), log, whole=all(isinstance(value, int) for value in values))


def parallel(findings: Findings) -> Plot:
    """The parallel coordinates.

    The last axis is the normalized rank and not the score, since the trials differ in length.
    """
    shown = set(by_importance(findings)[:MOST_AXES])
    axes = [(d.label, ruler_for(d), d.values) for d in findings.dimensions if d in shown]
    axes.append(("rank", Ruler(0, 1, names=["worst", "best"]), findings.normalized_ranks))
    names = [formatting.value(label, 60) for label, _, _ in axes]
    plot = Plot("Parallel coordinates", Ruler(-0.5, len(axes) - 0.5), Ruler(0, 1), columns=names)
    for index, (_, ruler, _) in enumerate(axes):
        plot.upright(index, "axis")
        plot.labels += [
            Label(plot.across(index), plot.up(ruler.fraction(value)) + 4, text, "end")
            for value, text in ruler.ticks()
        ]
    plot.left = 8 + LETTER_WIDTH * max(len(label.text) for label in plot.labels) / 2
    plot.column_width = max(80, 2 * plot.left)
    for trial, style in styled(findings.record):
        if trial.number in findings.normalized_ranks:
            points = [
                (index, ruler.fraction(values[trial.number]))
                for index, (_, ruler, values) in enumerate(axes)
                if trial.number in values
            ]
            # A line is dotted where it passes the axes that its trial lacks.
            for skips, pairs in groupby(pairwise(points), key=lambda pair: pair[1][0] - pair[0][0] > 1):
                stretch = dict.fromkeys(point for pair in pairs for point in pair)
                plot.line(stretch, f"passing {style}" if skips else style, trial.number)
    return plot


def _rows(state: SweepState) -> dict[int, int]:
    """By each attempt's `id`. A slot that replaces another has a new number, but takes the free row."""
    rows: dict[int, int] = {}
    last: dict[int, Attempt] = {}
    for attempt in sorted(
        (one for trial in state.trials for one in trial.attempts), key=lambda one: one.began
    ):
        free = [row for row, other in last.items() if (other.ended or math.inf) <= attempt.began]
        row = min(free, key=lambda row: last[row].slot != attempt.slot, default=len(last))
        rows[id(attempt)], last[row] = row, attempt
    return rows


def timeline(record: Record, elapsed: dict[float, float]) -> Plot:
    state, (ruler, unit, name) = record.state, _time_of_trials(record.state, elapsed)
    row_of = _rows(state)
    slots = range(max(row_of.values(), default=-1) + 1)
    rows = Ruler(-0.5, len(slots) - 0.5, names=[f"slot {slot}" for slot in reversed(slots)])
    plot = Plot("Timeline of the slots", ruler, rows, 80 + min(420, 26 * max(1, len(slots))))
    plot.frame(name)
    height = 0.7 * (plot.floor - 22) / max(1, len(slots))
    for trial, style in styled(record):
        for attempt in trial.attempts:
            times = attempt.began, attempt.ended or state.latest
            began, ended = (plot.across(elapsed[time] / unit) for time in times)
            top = plot.up(len(slots) - 1 - row_of[id(attempt)]) - height / 2
            width = max(0.06, ended - began - 0.15)
            path = f"M{began} {top:.1f}h{width:.2f}v{height:.1f}h-{width:.2f}z"
            plot.marks.append(Mark(path, f"bar {style}", trial.number))
    return plot
