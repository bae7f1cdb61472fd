"""Fills in the report's template."""

import base64
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tune.analysis.findings import Findings
from tune.reporting import charts, formatting, script_results, sentences, table, terminal
from tune.search.outcome import cause_of
from tune.space import is_number
from tune.storage.trials import TrialState


@cache
def templates() -> Environment:
    loader = PackageLoader("tune.reporting")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        score=formatting.score, value=formatting.value, goal=formatting.goal, duration=formatting.duration
    )
    environment.globals |= {"sentences": sentences, "terminal": terminal, "counted": formatting.count}
    return environment


def render(template: str, **context: Any) -> str:
    return formatting.printable(templates().get_template(template).render(context))


def as_html(findings: Findings, csv: str) -> str:
    record, state = findings.record, findings.record.state
    elapsed = charts.clock(record)
    searched = {trial.number: record.config.params.searched(trial.params) for trial in state.trials}
    styled = charts.styled(record)
    return render(
        "report.html",
        findings=findings,
        retrained=formatting.retrained(findings.choice),
        files=findings.choice and script_results.files(record, findings.choice),
        by_hand=findings.choice and script_results.by_hand(record, findings.choice),
        record=record,
        config=record.config,
        state=state,
        trials=state.leaderboard,
        searched=searched,
        paths=list(dict.fromkeys(path for own in searched.values() for path in own)),
        styles={trial.number: style for trial, style in styled},
        legend=list(dict.fromkeys(style for _, style in reversed(styled))),
        table=table,
        is_number=is_number,
        csv=base64.b64encode(csv.encode(errors="backslashreplace")).decode(),
        trade_offs=charts.trade_offs(record),
        curves=charts.curves(record),
        progress=charts.progress(record, elapsed),
        panels=charts.panels(findings),
        parallel=charts.parallel(findings),
        timeline=charts.timeline(record, elapsed),
        failures=_by_cause(trial for trial in state.trials if trial.status != "rejected"),
        rejections=_by_cause(trial for trial in state.trials if trial.status == "rejected"),
    )


def _by_cause(trials: Iterable[TrialState]) -> list[list[TrialState]]:
    causes = defaultdict(list)
    for trial in trials:
        if trial.error:
            causes[cause_of(trial.error)].append(trial)
    return sorted(causes.values(), key=len, reverse=True)
