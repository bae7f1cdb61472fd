"""Writes `report.md`, a summary of the result. It is also the description of the sweep's run in MLflow."""

import re

from tune.analysis.findings import Findings
from tune.reporting import formatting, options, script_results, sentences, terminal
from tune.search.stop_reasons import no_winner
from tune.storage.record import Record

_MOST_LISTED = 12


def as_markdown(findings: Findings) -> str:
    record, best = findings.record, findings.choice
    if best is None:
        return _text(no_winner(record.state).reason or "No trial has a score that can win.") + "\n"
    headline = f"Best of {len(record.state.trials)}: trial {best.number}, {terminal.result(record, best)}."
    searched = record.config.params.searched(best.params)
    facts = sentences.overruled(record.state, best) + sentences.repeats(record.state, best)
    facts += terminal.savings(record) + sentences.on_the_search(findings)
    parts = [
        f"**{_text(headline)}** {_text(sentences.gain(findings) or '')}",
        _list([f"{path} = {formatting.value(value, 80)}" for path, value in searched.items()]),
        *_front(record),
        _text(" ".join(facts + sentences.advice(findings)[:_MOST_LISTED])),
    ]
    if verdict := findings.verdict:
        headings, *rows = options.rows(findings, verdict)
        parts.append(_list([", ".join(map(" ".join, zip(headings, row, strict=True))) for row in rows]))
        parts.append(_text(" ".join(options.conclusion(findings, verdict))))
    if findings.audit:
        parts.append(_text(" ".join(sentences.audit(findings, findings.audit))))
    if confirmed := findings.confirmation:
        means = [
            f"{sentences.name(one.trial)}: {sentences.mean_and_spread(one)}" for one in confirmed.finalists
        ]
        first, *reasons = sentences.verdict(confirmed)
        parts += [f"On {confirmed.seeds} fresh seeds (mean ± standard deviation):", _list(means)]
        parts.append(f"**{_text(first)}** {_text(' '.join(reasons + sentences.test(findings)))}")
    parts += [*map(_text, formatting.retrained(findings.choice)), *sentences.pending(findings)]
    if findings.choice and (files := script_results.files(record, findings.choice)):
        parts.append(
            _text(" ".join([f"Its files are in {files[0].relative_to(record.folder.path)}.", *files[1]]))
        )
    if findings.choice and (by_hand := script_results.by_hand(record, findings.choice)):
        parts += [
            "To train it again by hand:",
            f"~~~~sh\n{' '.join(formatting.harmless(by_hand).splitlines())}\n~~~~",
        ]
    parts.append("The charts are in `report.html`.")
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def _front(record: Record) -> list[str]:
    if not record.config.other_objectives:
        return []
    results = [f"trial {trial.number}: {terminal.result(record, trial)}" for trial in record.state.front]
    return ["The front, which no other trial beats:", _list(results)]


def _list(items: list[str]) -> str:
    more = [f"and {len(items) - _MOST_LISTED} more"] if len(items) > _MOST_LISTED else []
    return "\n".join(f"- {_text(item)}" for item in items[:_MOST_LISTED] + more)


def _text(text: str) -> str:
    """Escape text for Markdown.

    Character references are the one escape that every reader knows, and that stops a link.
    """
    special = r"[\\`*\[\]<>&|~#!@\n]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+]"
    return re.sub(special, lambda match: f"&#{ord(match[0])};", formatting.harmless(text))
