"""Several sweeps side by side."""

from collections.abc import Sequence

from tune.answers.findings import Findings
from tune.errors import InputError
from tune.page import charts
from tune.page.drawing import Plot, score_ruler
from tune.page.report import render
from tune.record.record import Record
from tune.terminal import sentences, words

_HUES = 6


def check_alike(records: Sequence[Record]) -> None:
    first = records[0].space
    for other in records[1:]:
        if (other.space.metric, other.space.mode) != (first.metric, first.mode):
            raise InputError(
                f"{records[0].folder.path} looks for the {first.mode} of {first.metric}, but "
                f"{other.folder.path} for the {other.space.mode} of {other.space.metric}.\n"
                "  Compare only sweeps with the same metric and mode."
            )


def rows(sweeps: Sequence[Findings]) -> list[list[str]]:
    """The headings, then a row for each sweep."""
    metric = sweeps[0].record.space.metric
    table = [["sweep", "status", "trials", "epochs", "time", metric, "on fresh seeds", "use"]]
    for findings in sweeps:
        record, state, choice = findings.record, findings.record.state, findings.choice
        confirmed = findings.confirmation and findings.confirmation.choice
        settings = words.settings(record.space.params.searched(choice.params)) if choice else ""
        table.append(
            [
                f"{record.space.name}/{record.folder.path.name}",
                state.status,
                str(len(state.trials)),
                str(sum(len(trial.epochs) for trial in state.trials)),
                words.duration(state.seconds),
                words.score(state.best.score if state.best else None),
                sentences.mean_and_spread(confirmed) if confirmed else "-",
                f"trial {choice.number}  {settings}" if choice else "-",
            ]
        )
    return table


def as_lines(sweeps: Sequence[Findings]) -> list[str]:
    table = rows(sweeps)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def as_html(sweeps: Sequence[Findings]) -> str:
    records, space = [findings.record for findings in sweeps], sweeps[0].record.space
    leads = [charts.best_so_far(record, charts.clock(record)) for record in records]
    ruler, unit, name = charts.time_ruler(0, max(record.state.seconds for record in records))
    # Each sweep's last score counts many times, so that none is taken for the hopeless tail.
    scores = [score for lead in leads for _, score in lead + lead[-1:] * sum(map(len, leads))]
    plot = Plot("Best score against time", ruler, score_ruler(scores, space.mode), 1140, 380).frame(name)
    styles = [f"lead hue{index % _HUES}" for index in range(len(records))]
    for lead, style in zip(leads, styles, strict=True):
        plot.line([(seconds / unit, score) for seconds, score in lead], style)
    return render("comparison.html", space=space, sweeps=sweeps, rows=rows(sweeps), styles=styles, plot=plot)
