"""What `tune.steer` prints, and how a sweep tells of a request."""

import shlex
from collections import Counter
from collections.abc import Sequence

from tune.reporting import formatting
from tune.space import flatten, inline
from tune.storage.events import Steered
from tune.storage.record import Record
from tune.system.invocation import command_words


def request(event: Steered) -> str:
    if event.key == "stop":
        return f"Stop trial {event.value}."
    if event.key == "add":
        return f"Add a trial with {formatting.settings(flatten(event.value))}."
    if event.key == "finish":
        return "Finish with the best so far."
    is_time = event.key.endswith("time") and event.value is not None
    return f"Set {event.key} to {formatting.duration(event.value) if is_time else inline(event.value)}."


def state(record: Record, waiting: Sequence[Steered]) -> list[str]:
    config, counts = record.config, Counter(trial.status for trial in record.state.trials)
    given = {key: value for key, value in config.budget.items() if value is not None}
    budget = [f"{k} {formatting.duration(v) if k.endswith('time') else v}" for k, v in given.items()]
    status = "starting" if record.is_driven() and not record.state.trials else record.state.status
    return [
        f"Sweep {config.name} is {status}, for {formatting.goal(config)}",
        f"  Folder   {formatting.path(record.folder.path)}",
        f"  Budget   {', '.join(budget) or 'the whole grid'}",
        f"  Trials   {', '.join(f'{count} {status}' for status, count in counts.items()) or 'none yet'}",
        *(f"  Asked    {request(event)}" for event in waiting),
        *filter(None, [record.state.reason]),
    ]


def outcome(record: Record, recorded: bool) -> list[str]:
    if recorded:
        return ["The sweep has recorded that."]
    if record.is_driven() and record.state.status != "completed":
        return ["The sweep has not answered yet. The request waits in its folder."]
    command = shlex.join([*command_words("sweep"), f"resume={formatting.path(record.folder.path)}"])
    why = "The search is over" if record.is_driven() else "The sweep is not running"
    return [f"{why}, so that takes effect when you resume it: {command}"]
