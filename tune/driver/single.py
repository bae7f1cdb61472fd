"""Turns `tune.train`'s words into a space with one trial and nothing to search."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tune.command import Words
from tune.driver.opening import Request, Source
from tune.errors import InputError, did_you_mean
from tune.record.record import Record
from tune.space import Space, load_space, read_data


def single_request(words: Words) -> Request:
    source: Source | None = words.text("space")
    config, sweep, number = words.text("config"), words.text("sweep"), words.count("trial")
    request = Request("single", source, resume=words.text("resume"), words=words.rest(), shape=_with_defaults)
    if sweep is not None:
        if source is not None:
            raise InputError("Give space= or sweep=, not both: a sweep brings its own space.")
        record = Record.as_it_stands(sweep)
        data = record.space.to_data() | {"trainable": record.find_trainable()[0]}
        source = _fixed(data, record.pick(number).params)
    elif number is not None:
        raise InputError(f"trial={number} needs sweep=FOLDER, the sweep that it belongs to.")
    if config is not None:
        if source is None:
            raise InputError("config= holds only parameters. Add space=FILE for the rest.")
        space, given = load_space(source), read_data(Path(config))
        if not isinstance(given, dict):
            raise InputError(f'{config}: expected a mapping of parameters, such as {{"lr": 0.1}}')
        source = _fixed(
            space.to_data(), _laid_over(space.params.defaults(), given.get("params", given), config)
        )
    return replace(request, source=source)


def _with_defaults(space: Space) -> Space:
    return Space.from_data(_fixed(space.to_data(), space.params.defaults()))


def _fixed(data: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in data.items() if key not in ("first_trials", "limits", "concurrency")}
    return kept | {"trials": 1, "asha": False, "sampler": "random", "params": _literally(params)}


def _literally(params: Mapping[str, Any]) -> dict[str, Any]:
    """Marks as literal only what would be misread, so that dotted paths still reach into the rest."""
    return {key: value if _reads_as_itself(value) else {"literal": value} for key, value in params.items()}


def _reads_as_itself(value: Any) -> bool:
    probe = {
        "trainable": "train",
        "metric": "m",
        "mode": "max",
        "trials": 1,
        "epochs": 1,
        "params": {"x": value},
    }
    try:
        return not isinstance(value, dict | list | str) or Space.from_data(probe).params.defaults() == {
            "x": value
        }
    except InputError:
        return False


def _laid_over(params: Mapping[str, Any], given: Mapping[str, Any], where: str) -> dict[str, Any]:
    merged = dict(params)
    for key, value in given.items():
        if key not in params and (hint := did_you_mean(str(key), params.keys() - given.keys())):
            raise InputError(f"{where}: {key}: the space has no such parameter.{hint}")
        old = params.get(key)
        # Another type of component takes other arguments.
        same = (
            isinstance(old, dict)
            and isinstance(value, dict)
            and value.get("type", old.get("type")) == old.get("type")
        )
        merged[key] = _laid_over(params[key], value, where) if same else value
    return merged
