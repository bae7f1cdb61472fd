"""Fills in `${env:NAME}`, and references to settings such as `${epochs}`, once, when a space is read."""

import os
import re
from typing import Any

from tune.config.command import PLACEHOLDER, split
from tune.config.length import move_distribution_to_params
from tune.errors import did_you_mean
from tune.space import MISSING, Unclear, bounds, kind_of, look_up, scalars
from tune.space.diagnostics import Diagnostics, Keys, Table, Unreadable
from tune.space.tree import as_text
from tune.system.redaction import SECRET, surely_names_a_secret

_ENVIRONMENT = re.compile(r"env:(\w+)(?:,(.*))?")
_SHARED_SETTINGS = ("name", "metric", "mode", "trials", "epochs", "seed", "resources.workers")
_DEFAULTS = {"seed": 0, "resources.workers": 1}
_FORMS = "Write ${params.NAME} or ${env:NAME}. Under params, {literal: ...} keeps text as it is."


def substitute(document: Table, diagnostics: Diagnostics) -> None:
    move_distribution_to_params(document, diagnostics)  # first, so that ${epochs} refers to it
    characters = 0

    def visit(value: Any, keys: Keys) -> Any:
        nonlocal characters
        if isinstance(value, str) and "${" in value:
            if keys[0] == "params" and _looks_like_arithmetic(value):
                what = f"{value} gives text, such as '{PLACEHOLDER.sub('4', value)}'. Nothing is calculated"
                fix = "Calculate it in the trainable. To tie two parameters, use require."
                diagnostics.warn(keys, what, fix)
            try:
                value = _text(value, keys, document)
            except Unclear as unclear:
                diagnostics.error(keys, *unclear.args)
                return Unreadable()
            if (characters := characters + len(str(value))) > bounds.CHARACTERS:
                what = f"with references expanded, this is past the limit of {bounds.CHARACTERS:,} characters"
                diagnostics.stop(keys, what, "Refer to shorter values.")
        elif isinstance(value, list):
            value[:] = [visit(item, (*keys, index)) for index, item in enumerate(value)]
        elif isinstance(value, dict) and kind_of(value) != "literal":
            value.update({key: visit(item, (*keys, key)) for key, item in value.items()})
        return value

    # Settings come first, because params may refer to them. First trials hold finished values.
    for key in sorted(
        document.keys() - {"first_trials", "command", "read", "read_from", "resume_args"},
        key=lambda key: (key == "params", key),
    ):
        document[key] = visit(document[key], (key,))
    if document.get("command") is not None:
        document["command"] = _command(document["command"], diagnostics)


def _looks_like_arithmetic(text: str) -> bool:
    """Not `${params.a}-${params.b}` or `${params.a}/${params.b}`, which are mostly names and paths."""
    plain = PLACEHOLDER.sub("x", text)
    term = r"[\s(]*-?(?:x|[\d.]+(?:e-?\d+)?)[\s)]*"
    is_formula = re.fullmatch(rf"{term}(?:(?:\*\*|//|[-+*/%^]){term})+", plain[:200])
    return bool(is_formula) and not re.fullmatch(r"x(?:[-/]x)+", plain)


def _command(written: Any, diagnostics: Diagnostics) -> Any:
    """Split first, so that a variable stays one word. The other placeholders are filled in for each trial."""

    def fill(match: re.Match[str]) -> str:
        variable = _ENVIRONMENT.fullmatch(match[1])
        return _environment(variable[1], variable[2], ("command",)) if variable else match[0]

    try:
        return [PLACEHOLDER.sub(fill, word) for word in split(written)]
    except Unclear as unclear:
        diagnostics.error(("command",), *unclear.args)
    except ValueError as error:
        what, _, fix = str(error).partition("\n")
        diagnostics.error(("command",), what, fix or "Write, for example: command: python train.py ${args}")
    return Unreadable()


def _text(text: str, keys: Keys, document: Table) -> Any:
    if "${" in PLACEHOLDER.sub("", text):
        raise Unclear("a ${ is not closed, or has another inside it", _FORMS)
    if whole := PLACEHOLDER.fullmatch(text):
        return _value(whole[1], keys, document, typed=True)
    if text.count("${") > 100:
        raise Unclear("one value holds more than the limit of 100 references", "Build it in the trainable.")
    return PLACEHOLDER.sub(lambda match: as_text(_value(match[1], keys, document, typed=False)), text)


def _value(name: str, keys: Keys, document: Table, typed: bool) -> Any:
    if variable := _ENVIRONMENT.fullmatch(name):
        text = _environment(variable[1], variable[2], keys)
        return scalars.resolve(text) if typed and text and keys != ("mlflow", "uri") else text
    if SECRET.fullmatch(f"${{{name}}}") and keys[0] == "params":
        return f"${{{name}}}"  # until a trial starts
    if name.startswith("params.") and keys[0] in ("epochs", "require"):
        return f"${{{name}}}"
    if name.startswith("params.") or name in _SHARED_SETTINGS:
        if keys[0] != "params" or keys[-1] == "default":
            raise Unclear(f"${{{name}}} can only be the value of a parameter", "Write the value itself here.")
        if name.startswith("params."):
            return f"${{{name}}}"
        value = look_up(document, name)
        if isinstance(value, str | int | float) or name in _DEFAULTS:
            return value if isinstance(value, str | int | float) else _DEFAULTS[name]
        raise Unclear(f"${{{name}}} is not set", f"Give {name} a value.")
    last = re.split("[.:]", name)[-1]
    if name.isupper() or "env" in name.lower():
        raise Unclear(
            f"${{{name}}} is not a reference", f"For an environment variable, write ${{env:{last}}}"
        )
    is_parameter = look_up(document, f"params.{name}") is not MISSING
    nearest = f"Did you mean params.{name}?" if is_parameter else did_you_mean(name, _SHARED_SETTINGS)
    raise Unclear(f"${{{name}}} is not a reference", f"{nearest} {_FORMS}")


def _environment(name: str, fallback: str | None, keys: Keys) -> str:
    if surely_names_a_secret(name) and keys != ("mlflow", "uri"):
        what = f"{name} looks like a credential, and everything in a space is recorded"
        raise Unclear(what, f"Under params or in a command, write ${{secret:{name}}}")
    value = os.environ.get(name, fallback and fallback.strip())
    if value is None:
        fix = f"Set it, or give a fallback: ${{env:{name},VALUE}}"
        raise Unclear(f"the environment variable {name} is not set", fix)
    if "${" in value:
        raise Unclear(f"the environment variable {name} holds a reference", "Set it to a plain value.")
    return value
