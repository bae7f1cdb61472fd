"""The part of the ending that comes from the findings, and the lines of reruns."""

from tune.answers.findings import Findings
from tune.record.events import Ended, Event, Launched
from tune.record.reruns import Reruns
from tune.terminal import sentences, words

_MOST_ADVICE = 3


def of_findings(findings: Findings) -> list[str]:
    record, lines = findings.record, []
    # Advice on a sweep that was cut short would push the way to resume it out of sight.
    if record.state.status in ("completed", "running"):
        lines += sentences.advice(findings)[:_MOST_ADVICE]
    if findings.audit:
        first, second = sentences.audit(findings, findings.audit)
        lines += [first, f"  {second}"]
    if confirmed := findings.confirmation:
        names = [sentences.name(finalist.trial) for finalist in confirmed.finalists]
        lines.append(f"On {confirmed.seeds} fresh seeds, {record.space.metric} (mean ± standard deviation):")
        for name, finalist in zip(names, confirmed.finalists, strict=True):
            lines.append(f"  {name:<{max(map(len, names))}}  {sentences.mean_and_spread(finalist)}")
        first, *reasons = sentences.verdict(confirmed)
        if findings.choice and findings.choice is not record.state.best:
            first = f"{first[:-1]}: {words.settings(record.space.params.searched(findings.choice.params))}"
        lines += [first, *(f"  {line}" for line in reasons + sentences.test(findings))]
    return lines + sentences.pending(findings)


def of_rerun(reruns: Reruns, event: Event) -> str | None:
    if isinstance(event, Launched):
        return "The search is over. Some of its trials are now trained again, to the end."
    if not isinstance(event, Ended):
        return None
    run = reruns.state.trials[event.number]
    what = f"[{run.origin}] trial {run.retry_of}" + (f", seed {run.seed}" if run.origin == "confirm" else "")
    if run.error:
        return f"{what} {run.status}: {run.error.splitlines()[0]}"
    if run.origin == "test" or run.score is None:
        return f"{what} {run.status}"
    return f"{what}: {reruns.space.metric} {words.score(run.score)}"
