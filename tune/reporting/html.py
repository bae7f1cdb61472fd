"""Fills in the report's template."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from tune.analysis.findings import Findings
from tune.config.command import as_typed
from tune.reporting import charts, formatting, options, progress, script_results, sentences, table, terminal
from tune.search.outcome import cause_of
from tune.search.proposer import total_trials
from tune.space import is_number
from tune.storage.explanations import why
from tune.storage.record import Record
from tune.storage.trials import TrialState
from tune.storage.warnings import read_warnings
from tune.system.redaction import redact


@cache
def templates() -> Environment:
    loader = PackageLoader("tune.reporting")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        score=formatting.score, value=formatting.value, goal=formatting.goal, duration=formatting.duration
    )
    environment.filters.update(size=formatting.size, with_code=_with_code)
    environment.globals |= {"sentences": sentences, "terminal": terminal, "counted": formatting.count}
    environment.globals |= {"why": why, "options": options, "is_served": False}
    return environment


def render(template: str, **context: Any) -> str:
    return formatting.printable(templates().get_template(template).render(context))


def _with_code(text: str) -> Markup:
    """Sets what is between backticks as code. All of it stays text."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


def progress_panel(record: Record, is_served: bool = False) -> Markup:
    """What a running sweep does now, and any sweep's warnings."""
    panel = render(
        "progress.html",
        record=record,
        is_served=is_served,
        is_running=record.state.status == "running" or (is_served and record.is_driven()),
        facts=progress.facts(record, progress.seconds_so_far(record)),
        total=total_trials(record),
        running=progress.running(record),
        settings=lambda trial: formatting.settings(record.config.params.searched(trial.params)),
        warnings=read_warnings(record.folder),
    )
    return Markup(panel)


def as_html(findings: Findings, csv: str, version: str | None = None) -> str:
    """With a `version`, it is for `tune.ui`: it links to the trials' files, and keeps itself up to date."""
    record, state = findings.record, findings.record.state
    elapsed = charts.clock(record)
    searched = {trial.number: record.config.params.searched(trial.params) for trial in state.trials}
    styled = charts.styled(record)
    return render(
        "report.html",
        findings=findings,
        is_served=version is not None,
        version=version,
        panel=progress_panel(record, version is not None),
        training=redact(
            as_typed(record.config.command) if record.config.command else record.config.trainable
        ),
        with_checkpoint={
            t.number for t in state.trials if version and record.keeps(t) and record.checkpoints(t)
        },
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
        best_so_far=charts.progress(record, elapsed),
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
