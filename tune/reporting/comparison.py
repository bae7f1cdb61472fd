"""Compares several sweeps side by side, as text and as HTML."""

from collections.abc import Sequence

from tune.analysis.findings import Findings
from tune.errors import InputError
from tune.reporting import charts, formatting, sentences
from tune.reporting.drawing import Plot, score_ruler
from tune.reporting.html import render
from tune.storage.record import Record

_HUES = 6


def check_alike(records: Sequence[Record]) -> None:
    first = records[0].config
    for other in records[1:]:
        if (other.config.metric, other.config.mode) != (first.metric, first.mode):
            raise InputError(
                f"{records[0].folder.path} looks for the {first.mode} of {first.metric}, but "
                f"{other.folder.path} for the {other.config.mode} of {other.config.metric}.\n"
                "  Compare only sweeps with the same metric and mode."
            )


def rows(sweeps: Sequence[Findings]) -> list[list[str]]:
    """The headings, then a row for each sweep."""
    metric = sweeps[0].record.config.metric
    table = [["sweep", "status", "trials", "epochs", "time", metric, "on fresh seeds", "use"]]
    for findings in sweeps:
        record, state, choice = findings.record, findings.record.state, findings.choice
        confirmed = findings.confirmation and findings.confirmation.choice
        settings = formatting.settings(record.config.params.searched(choice.params)) if choice else ""
        table.append(
            [
                f"{record.config.name}/{record.folder.path.name}",
                state.status,
                str(len(state.trials)),
                str(sum(len(trial.epochs) for trial in state.trials)),
                formatting.duration(state.seconds),
                formatting.score(choice.score if choice else None),
                sentences.mean_and_spread(confirmed) if confirmed else "-",
                f"trial {choice.number}  {settings}" if choice else "-",
            ]
        )
    return table


def as_lines(sweeps: Sequence[Findings]) -> list[str]:
    return formatting.aligned(rows(sweeps))


def as_html(sweeps: Sequence[Findings], is_served: bool = False) -> str:
    records, config = [findings.record for findings in sweeps], sweeps[0].record.config
    leads = [charts.best_so_far(record, charts.clock(record)) for record in records]
    ruler, unit, name = charts.time_ruler(0, max(record.state.seconds for record in records))
    # Each sweep's last score counts many times, so that none is left out as an outlier.
    scores = [score for lead in leads for _, score in lead + lead[-1:] * sum(map(len, leads))]
    plot = Plot("Best score against time", ruler, score_ruler(scores, config.mode), 380).frame(name)
    styles = [f"lead hue{index % _HUES}" for index in range(len(records))]
    for lead, style in zip(leads, styles, strict=True):
        plot.line([(seconds / unit, score) for seconds, score in lead], style)
    return render(
        "comparison.html",
        config=config,
        sweeps=sweeps,
        rows=rows(sweeps),
        styles=styles,
        plot=plot,
        is_served=is_served,
    )
