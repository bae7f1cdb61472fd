"""Steering, apart from the controller's share: making a request, and what becomes of one in a resume."""

import time
from collections.abc import Collection, Sequence
from typing import Any

from tune.config import SweepConfig
from tune.config.loading import apply_words
from tune.config.sweep_config import ENDINGS, build_space
from tune.config.yaml.from_python import from_python
from tune.config.yaml.reading import read
from tune.errors import InputError
from tune.space import identity, inline
from tune.space.diagnostics import Diagnostics, SourceLocation
from tune.storage import inbox
from tune.storage.bucket.paths import uri_of
from tune.storage.events import Steered
from tune.storage.record import Record
from tune.storage.reruns import Reruns

_COMMAND_LINE = SourceLocation("command line")
# A driver looks twice a second, but not before Ray has started.
SECONDS_TO_WAIT = 90.0


def preview(record: Record) -> list[Steered]:
    """Applies the requests that wait for a driver to the record's state, and returns them."""
    requests = record.waiting_requests()
    for request in requests:
        record.state.apply(request)
    return requests


def carry_over(record: Record, earlier: SweepConfig, stated: Collection[str]) -> list[Steered]:
    """What a resume is to record. Steering holds, unless the launch changes or states a key of the budget."""
    requests, steering = preview(record), record.state.steering
    launched = record.launched_config.budget
    # Steering may have removed the one ending that this launch has.
    is_endless = all((launched | steering.budget)[key] is None for key in ENDINGS)
    changed = [
        (key, value)
        for key, value in launched.items()
        if value != earlier.budget[key] or {key, key.partition(".")[0]} & {*stated} or (is_endless and value)
    ]
    newer = inbox.as_requests(pair for pair in changed if pair[0] in steering.budget or steering.finishing)
    for request in newer:
        record.state.apply(request)
    return requests + newer


def notes(record: Record) -> list[str]:
    steering, launched = record.state.steering, record.launched_config.budget
    steered = {key: value for key, value in steering.budget.items() if value != launched[key]}
    lines = [f"{key} is {inline(value)}, as tune.steer has set it." for key, value in steered.items()]
    if steering.finishing:
        lines.append(
            "tune.steer has finished this sweep. To go on with it, give it a budget, as in trials=50."
        )
    return lines


def requests_for(
    record: Record, stops: Sequence[str], added: Sequence[str], budget: Sequence[str], finish: bool
) -> list[Steered]:
    """The requests for a command's values. Raises InputError unless all can be met."""
    if finish and (added or budget):
        raise InputError("finish=true ends the sweep, so it cannot go with add= or a budget. Keep one.")
    if added and record.state.steering.finishing and not budget:
        raise InputError("add: the sweep has been finished. Give it a budget too, as in trials=50.")
    pairs: list[tuple[str, Any]] = [*_budget(record.config, budget).items()]
    pairs += [("stop", number) for text in stops for number in _numbers(record, text)]
    known = {identity(trial.params): f"trial {trial.number}" for trial in record.state.trials}
    known = {identity(params): "a trial that was added" for params in record.state.steering.added} | known
    for text in added:
        params = _params(record.config, text)
        if twin := known.get(identity(params)):
            raise InputError(f"add={text}: {twin} has these parameters already.")
        known[identity(params)] = "another add="
        pairs.append(("add", params))
    return inbox.as_requests([*pairs, *[("finish", True)] * finish])


def deliver(record: Record, requests: Sequence[Steered]) -> bool:
    """Returns whether a driver has recorded them. If not, they wait in the folder for one."""
    inbox.send(record.folder, requests)
    deadline, place = time.monotonic() + SECONDS_TO_WAIT, uri_of(record.folder.path)
    is_reruns = record.state.status == "completed" and Reruns(record).state.status == "running"
    while record.is_driven() and not is_reruns and time.monotonic() < deadline:
        time.sleep(1 if place else 0.1)
        record = Record.as_it_stands(place or record.folder.path)
        if requests[-1].request in record.state.steering.requests:
            return True
    return False


def _numbers(record: Record, text: str) -> list[int]:
    numbers = []
    for word in text.strip("[]").split(","):
        if not (word.strip().isascii() and word.strip().isdigit() and len(word) < 10):
            raise InputError(f"stop={text}: write a trial's number, such as stop=7 or stop=7,9")
        if (number := int(word)) >= len(record.state.trials):
            raise InputError(
                f"stop={number}: the sweep has {len(record.state.trials)} trials, numbered from 0."
            )
        if (trial := record.state.trials[number]).finished:
            raise InputError(f"stop={number}: that trial has ended already, as {trial.status}.")
        numbers.append(number)
    return numbers


def _params(config: SweepConfig, text: str) -> dict[str, Any]:
    diagnostics = Diagnostics(_COMMAND_LINE)
    entry = read(text, _COMMAND_LINE, diagnostics, ("add",))
    diagnostics.raise_errors()
    if not isinstance(entry, dict):
        raise InputError(f"add={text}: expected parameters.\n  Write, for example: 'add={{lr: 0.1}}'")
    try:
        with_it = SweepConfig.from_data(config.to_data() | {"first_trials": [entry]})
    except InputError as error:
        raise InputError(f"add={text}: {str(error).partition('first_trials.0: ')[2] or error}") from None
    if with_it.epochs > config.epochs:
        raise InputError(f"add={text}: a trial of this sweep has at most {config.epochs} epochs.")
    return with_it.first_trials[0]


def _budget(config: SweepConfig, words: Sequence[str]) -> dict[str, Any]:
    """Checked as they would be in the space file."""
    if not words:
        return {}
    diagnostics = Diagnostics(_COMMAND_LINE)
    diagnostics.document = document = from_python(config.to_data(), _COMMAND_LINE, diagnostics)
    apply_words(document, words, diagnostics)
    budget = build_space(document, diagnostics).budget
    return {key: budget[key] for key in (word.partition("=")[0] for word in words)}
