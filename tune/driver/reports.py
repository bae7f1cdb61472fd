"""Writes the files that present a sweep. They all follow from its record, so none is worth an error."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from tune.analysis.findings import Findings, findings_of
from tune.analysis.next_space import best_space, next_space
from tune.driver.exports import write_adapters
from tune.errors import InputError
from tune.reporting import comparison
from tune.reporting.html import as_html
from tune.reporting.markdown import as_markdown
from tune.reporting.table import as_csv
from tune.space.writing import to_yaml
from tune.storage.record import Record
from tune.system.files import replace_text
from tune.system.invocation import as_typed, command_words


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
    best = as_typed(f"# Trial {number}, on its own. Run it with: python -m tune.train space=best.yaml\n")
    replace_text(folder.best_space, best + to_yaml(best_space(findings)))
    following = as_typed(
        f"# A space around trial {number}. Run it with: python -m tune.sweep space=next.yaml\n"
    )
    replace_text(folder.next_space, following + to_yaml(next_space(findings)))
