"""Writes the files that present a sweep. They all follow from its record, so none is worth an error."""

import math
import os
import shlex
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from tune.analysis.choice import summary_of
from tune.analysis.findings import Findings, findings_of
from tune.analysis.next_space import best_space, extrapolated_space, next_space
from tune.config import SweepConfig
from tune.driver.exports import write_adapters
from tune.errors import InputError
from tune.reporting import comparison, formatting, options, progress, script_results, terminal
from tune.reporting.html import as_html
from tune.reporting.markdown import as_markdown
from tune.reporting.table import as_csv
from tune.reporting.view import View
from tune.space import to_yaml
from tune.storage.bucket.paths import uri_of
from tune.storage.driving import driving
from tune.storage.record import Record
from tune.system.files import replace_text
from tune.system.invocation import as_typed, command_words
from tune.system.redaction import redact_data
from tune.tracking.address import tracking_uri
from tune.tracking.tracker import Tracker


def present(record: Record, warn: Callable[[str], None]) -> Findings | None:
    """None for a single run, which has nothing to compare, and if the findings cannot be had."""
    try:
        write_adapters(record)
    except Exception as error:
        command = shlex.join([*command_words("evaluate"), f"sweep={record.folder.path}", "adapter=FOLDER"])
        warn(f"The winner's adapter could not be written ({error}). To try again: {command}")
    if record.header.kind != "sweep":
        return None
    findings = None
    try:
        findings = findings_of(record)
        _write(findings)
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) else f"{type(error).__name__}: {error}"
        command = shlex.join([*command_words("report"), f"sweep={record.folder.path}"])
        warn(f"The report could not be written ({cause}). The sweep is whole. To try again: {command}")
    return findings


def as_data(record: Record, findings: Findings | None) -> dict[str, Any]:
    """What `tune.report json=true` prints."""
    data = progress.as_data(record) | {"leaderboard": [trial.number for trial in record.state.leaderboard]}
    if findings is None:
        return data
    effects = findings.advice.importance
    return data | {
        "findings": redact_data(terminal.of_findings(findings, most_advice=None)),
        "importance": effects and {dimension.label: share for dimension, share in effects.shares.items()},
    }


def size_from(text: str, record: Record) -> float:
    """The value of `extrapolate=`."""
    compared = record.config.compared
    if compared and compared.key:
        raise InputError(
            "extrapolate= cannot tell what else a branch would hold at a new size.\n"
            f"  Make {compared.key} a plain choice, and work out the other values from it in your code."
        )
    if compared is None or compared.sizes is None:
        raise InputError(
            "extrapolate= needs a sweep whose compare names a choice of sizes, as in compare: width"
        )
    size = math.nan
    with suppress(ValueError):
        size = float(text)
    if not 0 < size < math.inf:
        raise InputError(
            f"extrapolate={text}: write a size, such as extrapolate={4 * max(compared.sizes):.12g}"
        )
    if all(isinstance(one, int) for one in compared.sizes) and not size.is_integer():
        raise InputError(f"extrapolate={text}: write a whole number, as the sweep's sizes are.")
    return int(size) if size.is_integer() and isinstance(compared.sizes[0], int) else size


def extrapolate(findings: Findings, size: float) -> tuple[dict[str, Any], list[str]]:
    """Writes `extrapolated.yaml`. Returns each parameter's prediction, and what to print."""
    (found, lines), file = options.predictions(findings, size), findings.record.folder.extrapolated_space
    file.unlink(missing_ok=True)
    if found:
        head = as_typed(
            "# A short sweep around the prediction. Run it with: python -m tune.sweep space=FILE\n"
        )
        replace_text(file, head + to_yaml(extrapolated_space(findings, size, found)))
        lines.append(
            f"To check it: {shlex.join([*command_words('sweep'), f'space={formatting.path(file)}'])}"
        )
    return {
        one.dimension.label: {"value": one.value, "low": one.low, "high": one.high} for one in found
    }, lines


def compare(records: Sequence[Record]) -> list[str]:
    """Writes into the current folder, since the page belongs to no one sweep. Returns what to print."""
    comparison.check_alike(records)
    sweeps, path = [findings_of(record) for record in records], Path("comparison.html")
    try:
        replace_text(path.absolute(), comparison.as_html(sweeps))
    except OSError as error:
        raise InputError(
            f"{path.absolute()} cannot be written: {error.strerror}. Go to another folder."
        ) from None
    return [*comparison.as_lines(sweeps), "", f"Report      {path}"]


def _write(findings: Findings) -> None:
    folder, table = findings.record.folder, as_csv(findings.record)
    replace_text(folder.table, table)
    replace_text(folder.description, as_markdown(findings))
    replace_text(folder.report, as_html(findings, table))
    if findings.choice is None:
        return
    number = findings.choice.number
    script_results.write_inputs(findings.record, findings.choice)
    best = as_typed(f"# Trial {number}, on its own. Run it with: python -m tune.train space=FILE\n")
    replace_text(folder.best_space, best + to_yaml(best_space(findings)))
    following = as_typed(f"# A space around trial {number}. Run it with: python -m tune.sweep space=FILE\n")
    replace_text(folder.next_space, following + to_yaml(next_space(findings)))


class CaughtUp(NamedTuple):
    """MLflow's URI, whether that store has the sweep's runs, and whether it lacks nothing."""

    uri: str | None
    has_runs: bool = True
    is_whole: bool = True


def catch_up(record: Record, uri: str | None, tracked: bool, view: View) -> CaughtUp:
    if record.is_driven() or not os.access(record.folder.path, os.W_OK):
        return CaughtUp(record.header.launches[-1].mlflow_uri)
    with ExitStack() as held:
        try:
            make_recorder = held.enter_context(driving(record.folder))
        except InputError as error:  # such as a bucket that this machine may only read
            view.warn(f"MLflow was not brought up to date: {error}")
            return CaughtUp(record.header.launches[-1].mlflow_uri)
        record.refresh()
        record.state.abandon()
        if uri_of(record.folder.path):  # taking the folder has put the bucket's report back, which may be old
            present(record, view.warn)
        recorder = make_recorder(record, lambda event: None)
        recorder.tidy()
        try:
            uri = _store(record, uri) if tracked else None
            with Tracker(record, uri, view.warn, must_answer=True, trains=False) as tracker:
                tracker.check()
                tracker.follow(record.folder)
                tracker.finish(view.progress)
            caught_up = CaughtUp(uri, tracker.finished, tracker.up_to_date)
        except InputError as error:
            view.warn(str(error))
            caught_up = CaughtUp(uri, has_runs=False, is_whole=False)
        recorder.write_summary(summary_of(record))
    return caught_up


def _store(record: Record, uri: str | None) -> str | None:
    data = record.config.to_data()
    config = record.config
    if uri:
        config = SweepConfig.from_data(data | {"mlflow": (data["mlflow"] or {}) | {"uri": uri}})
    return tracking_uri(config, record.header.launches)
