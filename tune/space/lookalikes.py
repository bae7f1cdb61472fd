"""Fixed values that were probably meant to be searched. They would reach the trainable as they are."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from tune.space.problems import Keys, Problems
from tune.space.values import is_number
from tune.space.writing import brief

IF_MEANT = "To pass this mapping to the trainable as it is, write {literal: ...} around it."

# What other tools call the distributions.
_OTHER_NAMES = {
    **dict.fromkeys(("values", "choices", "categorical", "grid", "grid_search", "options"), "choice"),
    **dict.fromkeys(("randint", "integer", "int_uniform", "qrandint"), "int"),
    **dict.fromkeys(("float", "range", "interval", "quniform"), "uniform"),
    **dict.fromkeys(("log", "log_uniform_values", "qloguniform", "logfloat"), "loguniform"),
    "lograndint": "logint",
}
_HONEST_NAMES = ("init", "hint", "normals")
_BESIDE_A_RANGE = {"default", "step", "round", "weights", "probabilities", "q", "log", "distribution", "type"}
_RANGE_TYPES = ("int", "integer", "float", "uniform", "loguniform", "categorical", "choice")
_SINGLE_NUMBERS = ("lr", "learning_rate", "batch_size", "weight_decay", "momentum")
_IS_FRACTION = re.compile(r"-?(0\.[0-9]+|[0-9.]+[eE]-[0-9]+)").fullmatch


def check_mapping(written: dict[str, Any], keys: Keys, kinds: Mapping[str, Any], problems: Problems) -> None:
    if written.keys() in ({"default"}, {"value"}):
        what = f"this is passed on as the mapping {brief(written)}"
        problems.warn(keys, what, f"Write the value alone, or add a distribution. {IF_MEANT}")
    if written.get("type", "float") not in _RANGE_TYPES:
        return  # a component, such as {type: Clamp, min: 0, max: 1}
    names = [key for key in written if key not in _BESIDE_A_RANGE or isinstance(written[key], list)]
    lists = [key for key in names if isinstance(written[key], list)]
    if lists and set(names) - {lists[0]} <= _BESIDE_A_RANGE and (meant := _meant(lists[0], kinds)):
        what = f"{lists[0]} is not a distribution. Did you mean {meant}?"
        problems.error(keys, what, f"Write {{{meant}: {brief(written[lists[0]])}}}. {IF_MEANT}")
    for low, high in (("min", "max"), ("low", "high"), ("lower", "upper")):
        if set(names) == {low, high} and is_number(written[low]) and is_number(written[high]):
            fix = f"Write {{uniform: {brief([written[low], written[high]])}}}, or loguniform, int or logint."
            problems.error(keys, f"{low} and {high} do not make a range here", f"{fix} {IF_MEANT}")


def check_value(value: Any, keys: Keys, problems: Problems) -> None:
    if isinstance(value, str) and len(value) < 30 and _IS_FRACTION(value):
        problems.warn(keys, f"{brief(value)} is text, not a number", "Remove the quotes.")
    if (
        keys[-1] in _SINGLE_NUMBERS
        and isinstance(value, list)
        and len(value) > 1
        and all(map(is_number, value))
    ):
        fix = f"To search them, write {{choice: {brief(value)}}}. To pass the list, write {{literal: ...}}."
        problems.warn(keys, "every trial gets this whole list", fix)


def _meant(name: str, kinds: Mapping[str, Any]) -> str | None:
    word = name.lower()
    if word in _OTHER_NAMES or word in _HONEST_NAMES:
        return _OTHER_NAMES.get(word)
    scrambled = [kind for kind in kinds if sorted(kind) == sorted(word)]
    return next(iter(scrambled + get_close_matches(word, kinds, n=1, cutoff=0.82)), None)
