"""Numbers, times, parameters and lost checkpoints, as a person would write of them."""

import json
import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tune.config import SweepConfig
from tune.space.tree import has_lost_option, searched_in
from tune.storage.bucket.paths import uri_of
from tune.storage.history import History
from tune.storage.record import Record, objective_of
from tune.storage.trials import TrialState
from tune.system.invocation import command_words
from tune.system.redaction import hide_passwords, redact


def harmless(text: str) -> str:
    """Escape control characters and hide passwords, so that the user's text is safe to print."""
    return printable(hide_passwords(text))


def printable(text: str) -> str:
    text = text.encode(errors="backslashreplace").decode()
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def score(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.4f}" if 0.01 <= abs(value) < 1000 or value == 0 else f"{value:.4g}"


def measure(value: float) -> str:
    """For a reported value of any size, such as a latency or a count of parameters."""
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else _rounded(value, 4, looks_exact=3)


def _rounded(value: float, digits: int, looks_exact: int) -> str:
    """With more digits where so few would be left that it looked exact, as 100 does for 99.996."""
    texts = (f"{value:.{count}g}" for count in range(digits, 7))
    return next(
        (text for text in texts if float(text) != float(f"{value:.{looks_exact}g}")), f"{value:.{digits}g}"
    )


def difference(value: float, beside: float | None) -> str:
    """With the decimals of the score that it stands beside, unless it would vanish in them."""
    fits = 0.01 <= abs(beside or 0) < 1000 and (value == 0 or 1e-4 <= value < 1000)
    return f"{value:.4f}" if fits else f"{value:.3g}"


def value(value: Any, width: int = 40) -> str:
    if isinstance(value, float):
        return _rounded(value, 3, looks_exact=1) if abs(value) < 100 else f"{value:.6g}"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = printable(redact(text)).replace("\n", "\\n")
    return text if len(text) <= width else f"{text[: width - 3]}..."


def settings(params: Mapping[str, Any]) -> str:
    return " ".join(f"{path}={value(setting)}" for path, setting in params.items())


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02d}m" if hours else f"{minutes}m{rest:02d}s" if minutes else f"{rest}s"


def count(number: float, noun: str) -> str:
    return f"{number:.12g} {noun}{'' if 0 < number <= 1 else 's'}"


def path(path: Path) -> str:
    return uri_of(path) or str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def goal(config: SweepConfig) -> str:
    objective = objective_of(config)
    words = {"max": "highest", "min": "lowest"}
    ends = (f"the {words[mode]} {name}" for name, mode in objective.modes.items())
    limits = " and ".join(f"{limit.name} {limit}" for limit in objective.constraints)
    return " and ".join(ends) + (f", with {limits}" if limits else "")


def learnt(config: SweepConfig, history: History) -> Iterator[str]:
    """What a sweep takes from each earlier one."""
    if history.asked and not history.sweeps:
        yield "nothing, since there is no earlier sweep"
    root, searched = config.params.root, dict.fromkeys(node.path for node in config.params.distributions)
    for sweep in history.sweeps:
        current = [trial for trial in sweep.trials if not has_lost_option(root, trial.params)]
        known = [{node.path for node, _ in searched_in(root, trial.params)} for trial in current]
        usable = sum(map(bool, known))
        where = sweep.place if "://" in sweep.place else path(Path(sweep.place))
        if not usable:
            yield f"nothing from {where}, which has no result in these parameters"
            continue
        facts = [f"from {where}: {count(usable, 'trial')} by {sweep.metric}, its best first"]
        if unfit := len(sweep.trials) - usable:
            facts.append(f"{unfit} more do not fit this space")
        if new := [name for name in searched if not any(name in paths for paths in known)]:
            facts.append(f"nothing about {', '.join(new)}")
        yield "; ".join(facts)


def resume_command(record: Record) -> str:
    command = command_words("train" if record.header.kind == "single" else "sweep")
    return shlex.join([*command, f"resume={path(record.folder.path)}"])


def ui_command(record: Record) -> str:
    root = path(record.folder.path.parent.parent)
    return shlex.join([*command_words("ui"), *[f"output={root}"] * (root != "sweeps")])


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def size(count: int) -> str:
    unit = next((unit for unit in (1e12, 1e9, 1e6) if count >= unit), 1e3)
    return f"{count / unit:.{int(count < 10 * unit)}f} {'kMGT'[round(math.log10(unit)) // 3 - 1]}B"


def age(seconds: float) -> str:
    units = (86400, "day"), (3600, "hour"), (60, "minute")
    return next(
        (f"{count(int(seconds // unit), name)} ago" for unit, name in units if seconds >= unit), "just now"
    )


def describe_loss(file: Path) -> str:
    return f"{path(file)} is {'damaged' if file.exists() else 'gone'}."


def retrained(trial: TrialState | None, repeat: int = 0) -> list[str]:
    """A sentence, if its best checkpoint differs from the one that was scored."""
    if trial is None or (value := (training := trial.trainings[repeat]).retrained_value) is None:
        return []
    metric = training.running_score.objective.metric
    return [
        f"The checkpoint of trial {trial.number} was lost and trained again. The new one has {metric} "
        f"{value:.8g}, where the record has {training.scored_values[metric]:.8g}."
    ]


def strict_json(data: Any) -> str:
    """JSON has no infinity or NaN, so those become text."""
    return json.dumps(json.loads(json.dumps(data), parse_constant=str))
