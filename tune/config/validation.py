"""Checks the settings of a space file, and puts pydantic's findings into this project's words."""

import re
import unicodedata
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from tune.config.length import length_parameter
from tune.config.overrides import parameter_paths
from tune.config.settings import Bounds, Settings
from tune.errors import did_you_mean
from tune.space import brief, inline, plain
from tune.space.diagnostics import Diagnostics, Keys, Table

OTHER_KEYS = ("params", "first_trials", "extends")
_NEEDED_TO_SCORE = ("score", "trainable", "command", "read", "step", "objectives", "constraints", "repeats")
_OTHER_NAMES = {
    **dict.fromkeys(("num_samples", "n_trials", "num_trials", "run_cap"), "trials"),
    **dict.fromkeys(("parameters", "config", "search_space", "param_space"), "params"),
    **dict.fromkeys(("direction", "goal"), "mode"),
    **dict.fromkeys(("seeds", "folds"), "repeats"),
    "directions": "objectives",
    "pruner": "scheduler",
    "max_t": "epochs",
    "method": "sampler",
    "program": "command",
    "timeout": "limits.time",
}


def check_settings(document: Table, diagnostics: Diagnostics) -> Settings | None:
    try:
        return Settings.model_validate(_given(document))
    except ValidationError as failure:
        for error in failure.errors():
            if error["type"] == "extra_forbidden":
                _unknown(error["loc"], document, diagnostics)
            else:
                _wrong(error, diagnostics)
        return None


def stored_settings(document: Table, diagnostics: Diagnostics) -> Settings:
    """Validates what it can, and takes the rest as it is. Only what a sweep cannot do without is an error."""
    given = _given(document)
    try:
        return Settings.model_validate(given)
    except ValidationError as failure:
        refused = {str(error["loc"][0]): error for error in failure.errors()}
    for key, error in refused.items():
        is_damaged = len(error["loc"]) == 1 and error["type"].endswith("_type")
        if is_damaged or Settings.model_fields[key].is_required() or key in _NEEDED_TO_SCORE:
            _wrong(error, diagnostics)
    diagnostics.raise_errors()
    settings = Settings.model_validate({key: value for key, value in given.items() if key not in refused})
    as_stored = {
        key: _section((key,)).model_construct(**given[key]) if isinstance(given[key], dict) else given[key]
        for key in refused
    }
    return settings.model_copy(update=as_stored)


def _given(document: Table) -> dict[str, Any]:
    """The settings as pydantic takes them, which knows `epochs` only as a number."""
    given = {key: plain(document[key]) for key in document if key not in OTHER_KEYS}
    return given if length_parameter(given.get("epochs")) is None else given | {"epochs": 1}


def _unknown(keys: Keys, document: Table, diagnostics: Diagnostics) -> None:
    name = str(keys[-1])
    known = [*_section(keys[:-1]).model_fields, *(OTHER_KEYS if len(keys) == 1 else ())]
    elsewhere = []
    if len(keys) == 1:
        nested = [
            f"{key}.{inner}" for key in Settings.model_fields for inner in _section((key,)).model_fields
        ]
        paths = [*parameter_paths(document.get("params")), *nested]
        elsewhere = [path for path in paths if path.endswith(f".{name}")]
        elsewhere += [_OTHER_NAMES[name]] if name in _OTHER_NAMES else []
    nearest = f" Did you mean {elsewhere[0]}?" if elsewhere else did_you_mean(name.lower(), known)
    fix = f"The keys here are: {', '.join(known)}."
    if len(keys) == 1 and not nearest:
        fix = f"If it is for the trainable, it belongs under params. {fix}"
    diagnostics.error(keys, f"unknown key.{nearest}", fix, diagnostics.place(keys))


def _wrong(error: Any, diagnostics: Diagnostics) -> None:
    keys, got = error["loc"], error["input"]
    field = _section(keys[:-1]).model_fields.get(keys[-1]) if keys else None
    named = keys[-1] if field else keys[0] if keys[:1] in (("objectives",), ("require",)) else None
    field = field or Settings.model_fields.get(named or "")
    fix = f"Write, for example: {named}: {inline(field.examples[0])}" if field and field.examples else ""
    if error["type"] == "missing":
        what = "this key is missing"
        fix = f"{field.description if field else ''} {fix}"
    elif error["type"] == "value_error":
        what, _, own_fix = str(error["ctx"]["error"]).partition("\n")
        fix = own_fix or fix
    else:
        rule = "a mapping" if error["type"] == "model_type" else error["msg"].removeprefix("Input should be ")
        rule = rule.replace("a valid ", "a ").replace("a integer", "a whole number").replace("'", "")
        rule = rule.replace("a boolean", "true or false").replace("a string", "text")
        rule = "a mapping with a name in it" if error["type"] == "too_short" else rule
        rule = "some text" if error["type"] == "string_too_short" else rule
        what = f"expected {rule}, got {brief(got)}"
        if error["type"] == "literal_error" and isinstance(got, str):
            word = unicodedata.normalize("NFKC", got).lower()
            options = [option.strip(",") for option in rule.split() if option != "or"]
            nearest = did_you_mean(next(filter(word.startswith, options), word), options)
            what += f".{nearest}" if nearest else ""
        elif isinstance(got, str) and re.fullmatch("[-+.0-9e]*[0-9]|true|false", got):
            fix = f"Remove the quotes: {keys[-1]}: {got}"
        elif error["type"] == "string_type" and isinstance(got, bool | float):
            fix = "Put it in quotes."
    diagnostics.error(keys, what, fix or "Correct the value.")


def _section(keys: Keys) -> type[BaseModel]:
    """The model that holds the keys under `keys`."""
    if not keys:
        return Settings
    if keys[0] == "constraints":
        return Bounds if len(keys) > 1 else _NoKeys
    annotation = Settings.model_fields[str(keys[0])].annotation
    models = [kind for kind in (annotation, *get_args(annotation)) if isinstance(kind, type)]
    return next((model for model in models if issubclass(model, BaseModel)), _NoKeys)


class _NoKeys(BaseModel):
    pass
