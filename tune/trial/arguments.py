"""Gives a trial's parameters to a script that reads them with argparse."""

import argparse
import copy
from collections.abc import Mapping
from typing import Any

from tune.compat import stdlib
from tune.errors import did_you_mean

_REQUIRED = object()


def parse(parser: argparse.ArgumentParser, params: Mapping[str, Any]) -> argparse.Namespace:
    given = {name.lstrip("-").replace("-", "_"): (name, value) for name, value in params.items()}
    values: dict[str, Any] = {}
    _fill(parser, {key: value for key, (_, value) in given.items()}, values)
    for key, (name, _) in given.items():
        if key not in values:
            hint = did_you_mean(key, values) or f" It has: {', '.join(values)}"
            raise ValueError(f"params.{name}: the parser has no such argument.{hint}")
    if missing := [key for key, value in values.items() if value is _REQUIRED]:
        raise ValueError(
            f"the parser requires {', '.join(missing)}. Add each to params in the space file, or write "
            f"trial.args(parser, {missing[0]}=...)"
        )
    # A default belongs to the parser, which outlives the trial.
    copies = {k: copy.deepcopy(v) if type(v) in (list, dict, set) else v for k, v in values.items()}
    return argparse.Namespace(**copies)


def _fill(parser: argparse.ArgumentParser, given: dict[str, Any], values: dict[str, Any]) -> None:
    values.update({key: given.get(key, value) for key, value in stdlib.parser_defaults(parser).items()})
    seen = set()
    for action in stdlib.parser_actions(parser):
        if action.dest in seen or (action.default == argparse.SUPPRESS and action.dest not in given):
            continue
        seen.add(action.dest)
        if action.dest in given:
            values[action.dest] = _checked(action, given[action.dest])
        elif action.required and action.nargs != "*":
            values[action.dest] = _REQUIRED
        elif action.dest != argparse.SUPPRESS:
            default = [] if action.default is None and action.required else action.default
            values[action.dest] = _converted(action, default) if isinstance(default, str) else default
        if isinstance(action.choices, dict) and action.nargs == argparse.PARSER and action.dest in given:
            _fill(action.choices[given[action.dest]], given, values)


def _checked(action: argparse.Action, value: Any) -> Any:
    if action.nargs in ("+", "*") or (isinstance(action.nargs, int) and action.nargs > 0):
        return [_checked_one(action, item) for item in (value if isinstance(value, list) else [value])]
    return _checked_one(action, value)


def _checked_one(action: argparse.Action, value: Any) -> Any:
    if action.nargs == 0 and isinstance(action.const, bool) and not isinstance(value, bool):
        raise ValueError(f"params.{action.dest} is a switch, so write true or false, not {value!r}")
    if type(value) in (str, int, float) and action.type is not bool:
        whole = action.type is int and isinstance(value, float) and value.is_integer()
        value = _converted(action, int(value) if whole else value)
    if value is not None and action.choices is not None and value not in action.choices:
        choices = [str(choice) for choice in action.choices]
        hint = did_you_mean(str(value), choices) or f" It takes: {', '.join(choices)}"
        raise ValueError(f"params.{action.dest}: the parser does not take {value!r}.{hint}")
    return value


def _converted(action: argparse.Action, value: Any) -> Any:
    """As if it had been typed on the command line. With no `type`, a number stays a number."""
    if not callable(action.type):
        return value
    try:
        return action.type(str(value))
    except (ValueError, TypeError, argparse.ArgumentTypeError) as error:
        raise ValueError(f"params.{action.dest}: the parser does not take {value!r} ({error})") from None
