"""Turns `tune.train`'s words into a space with one trial and nothing to search."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tune.analysis.choice import pick
from tune.cli.arguments import Args
from tune.cli.sweep_word import sweep_folder
from tune.config import SweepConfig, load_space, read_data
from tune.config.sweep_config import freeze_params
from tune.driver.setup import Request, Source
from tune.errors import InputError, did_you_mean
from tune.storage.record import Record


def single_request(args: Args) -> Request:
    source: Source | None = args.text("space")
    config, sweep, number = args.text("config"), args.text("sweep"), args.count("trial")
    request = Request("single", source, resume=args.text("resume"), words=args.rest(), shape=_with_defaults)
    if sweep is not None:
        if source is not None:
            raise InputError("Give space= or sweep=, not both: a sweep brings its own space.")
        outputs = (word.removeprefix("output=") for word in request.words if word.startswith("output="))
        record = Record.as_it_stands(sweep_folder(sweep, next(outputs, None)))
        data = record.config.to_data() | {"trainable": record.find_trainable()[0]}
        source = freeze_params(data, pick(record, number).params)
        request = replace(request, hash_seed=record.header.hash_seed)
    elif number is not None:
        raise InputError(f"trial={number} needs sweep=FOLDER, the sweep that it belongs to.")
    if config is not None:
        if source is None:
            raise InputError("config= holds only parameters. Add space=FILE for the rest.")
        space, given = load_space(source), read_data(Path(config))
        if not isinstance(given, dict):
            raise InputError(f'{config}: expected a mapping of parameters, such as {{"lr": 0.1}}')
        source = freeze_params(space.to_data(), _laid_over(_usual(space), given.get("params", given), config))
    return replace(request, source=source)


def _with_defaults(space: SweepConfig) -> SweepConfig:
    return SweepConfig.from_data(freeze_params(space.to_data(), _usual(space)))


def _usual(space: SweepConfig) -> dict[str, Any]:
    return space.rules.defaults or space.params.defaults()


def _laid_over(params: Mapping[str, Any], given: Mapping[str, Any], where: str) -> dict[str, Any]:
    merged = dict(params)
    for key, value in given.items():
        if key not in params and (hint := did_you_mean(str(key), params.keys() - given.keys())):
            raise InputError(f"{where}: {key}: the space has no such parameter.{hint}")
        old = params.get(key)
        # Another type of component takes other arguments.
        kind = old.get("type") if isinstance(old, dict) else None
        same = isinstance(old, dict) and isinstance(value, dict) and value.get("type", kind) == kind
        merged[key] = _laid_over(params[key], value, where) if same else value
    return merged
