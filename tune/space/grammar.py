"""Parses `params` into the parameter tree, and reports mappings and values that look like mistakes."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from itertools import pairwise
from typing import Any

from tune.errors import did_you_mean
from tune.space import bounds
from tune.space.axis import Axis
from tune.space.diagnostics import Diagnostics, Keys, Unreadable, dotted
from tune.space.ranges import RANGES, build_range
from tune.space.tree import REFERENCE, Choice, Distribution, Fixed, Group, Node, Reference
from tune.space.values import is_number
from tune.space.writing import brief

# Each kind of distribution, and the keys that are allowed beside it.
KINDS: dict[str, tuple[str, ...]] = {
    **{kind: (*form.takes, "default") for kind, form in RANGES.items()},
    "choice": ("weights", "default"),
    "literal": (),
}
MODIFIERS = {modifier for modifiers in KINDS.values() for modifier in modifiers}


def kind_of(value: Any) -> str | None:
    """Which distribution a value is written as, if any."""
    return next((key for key in value if key in KINDS), None) if isinstance(value, Mapping) else None


def build_tree(params: Any, diagnostics: Diagnostics) -> Node:
    if not isinstance(params, Mapping) or kind_of(params) not in (None, "choice"):
        what = f"expected a mapping of names to values, got {brief(params)}"
        fix = "Indent the parameters under it, as in  lr: {loguniform: [1e-4, 1]}"
        diagnostics.error(("params",), what, fix)
        params = {}
    if (searched := _count_searched(params)) > bounds.SEARCHED_PARAMETERS:
        what = f"{searched:,} searched parameters are past the limit of {bounds.SEARCHED_PARAMETERS:,}"
        diagnostics.stop(("params",), what, "Fix some of them.")
    root = _build(params, ("params",), diagnostics)
    if isinstance(root, Choice) and not all(isinstance(o, Group) and not o.is_list for o in root.options):
        what = "each option of a choice right under params must be a mapping of parameters"
        fix = "Give the choice a name, as in  width: {choice: [64, 128]}"
        diagnostics.error(("params", "choice"), what, fix)
    seen = set()
    for node in (node for node in root.walk() if isinstance(node, Distribution)):
        if node.axis.key in seen:
            diagnostics.error(node.keys, "two parameters have this dotted path", "Rename one of them.")
        seen.add(node.axis.key)
    return root


def _count_searched(value: Any) -> int:
    if not isinstance(value, dict | list) or (kind := kind_of(value)) == "literal":
        return 0
    return bool(kind) + sum(map(_count_searched, value.values() if isinstance(value, dict) else value))


def _build(value: Any, keys: Keys, diagnostics: Diagnostics) -> Node:
    path = dotted(keys[1:])
    check_value(value, keys, diagnostics)
    if isinstance(value, str) and REFERENCE.search(value):
        return Reference(keys, path, value)
    if isinstance(value, list):
        items = {index: _build(item, (*keys, index), diagnostics) for index, item in enumerate(value)}
        return Group(keys, path, items, is_list=True)
    if not isinstance(value, dict):
        return Fixed(keys, path, value)
    if (kind := kind_of(value)) is None:
        if "" in value:
            diagnostics.error(keys, "a parameter has no name", "Write a name before the colon.")
        elif len(keys) > 1:
            check_mapping(value, keys, diagnostics)
        parts = {key: _build(item, (*keys, key), diagnostics) for key, item in value.items()}
        return Group(keys, path, parts, is_list=False)
    if isinstance(value[kind], Unreadable):
        return Fixed(keys, path, None)
    _refuse_unknown_keys(kind, value, keys, diagnostics)
    if kind == "literal":
        return Fixed(keys, path, value[kind])
    if kind == "choice":
        return _choice(value, keys, path, diagnostics) or Fixed(keys, path, None)
    return build_range(kind, value, keys, _axis_key(keys), diagnostics) or Fixed(keys, path, None)


def _choice(written: dict[str, Any], keys: Keys, path: str, diagnostics: Diagnostics) -> Choice | None:
    options, weights = written["choice"], written.get("weights")
    if not isinstance(options, list) or not options:
        what = f"a choice needs a list of at least one option, got {brief(options)}"
        diagnostics.error((*keys, "choice"), what, "Write, for example: {choice: [relu, gelu]}")
        return None
    fit = isinstance(weights, list) and len(weights) == len(options)
    if "weights" in written and not (fit and all(is_number(w) and 0 < w < 1e300 for w in weights or ())):
        what = f"expected {len(options)} numbers above 0, one for each option, got {brief(weights)}"
        fix = "Write, for example: {choice: [relu, gelu], weights: [3, 1]}"
        diagnostics.error((*keys, "weights"), what, fix)
        weights = None
    axis = Axis(_axis_key(keys), path, "choice", 0, len(options) - 1, weights=weights and tuple(weights))
    nodes = tuple(
        _build(option, (*keys, "choice", index), diagnostics) for index, option in enumerate(options)
    )
    return Choice(keys, path, axis, written, nodes)


def _axis_key(keys: Keys) -> str:
    text = ""
    for before, key in pairwise(keys):
        text = f"{text.removesuffix('.choice')}[{key}]" if before == "choice" else f"{text}.{key}"
    return text.removeprefix(".") or "params"


def _refuse_unknown_keys(kind: str, written: dict[str, Any], keys: Keys, diagnostics: Diagnostics) -> None:
    for key in written:
        if key == kind or key in KINDS[kind]:
            continue
        if key in KINDS:
            fix = "Keep one. To mix them, write {choice: [{...}, {...}]}"
        elif key in ("step", "q") and "round" in KINDS[kind] and "step" not in KINDS[kind]:
            fix = f"To round to multiples, write round: {brief(written[key])}"
        elif key == "log" and kind in ("uniform", "int"):
            fix = f"For a log scale, write {{log{kind}: {brief(written[kind])}}}"
        else:
            takes = f"It takes {', '.join(KINDS[kind])}." if KINDS[kind] else ""
            fix = f"{did_you_mean(key, KINDS[kind])} {takes} {IF_MEANT}"
        diagnostics.error((*keys, key), f"{key} cannot stand beside {kind}", fix)


IF_MEANT = "To pass this mapping to the trainable as it is, write {literal: ...} around it."

# What other tools call the distributions.
_OTHER_NAMES = {
    **dict.fromkeys(("values", "choices", "categorical", "grid", "grid_search", "options"), "choice"),
    **dict.fromkeys(("randint", "integer", "int_uniform", "qrandint"), "int"),
    **dict.fromkeys(("float", "range", "interval", "quniform"), "uniform"),
    **dict.fromkeys(("log", "log_uniform_values", "qloguniform", "logfloat"), "loguniform"),
    "lograndint": "logint",
}
# Ordinary parameter names that happen to look like a misspelt distribution.
_NOT_TYPOS = ("init", "hint", "normals")
_BESIDE_A_RANGE = {"default", "step", "round", "weights", "probabilities", "q", "log", "distribution", "type"}
_RANGE_TYPES = ("int", "integer", "float", "uniform", "loguniform", "categorical", "choice")
_SINGLE_NUMBERS = ("lr", "learning_rate", "batch_size", "weight_decay", "momentum")
_IS_FRACTION = re.compile(r"-?(0\.[0-9]+|[0-9.]+[eE]-[0-9]+)").fullmatch


def check_mapping(written: dict[str, Any], keys: Keys, diagnostics: Diagnostics) -> None:
    """Report a plain mapping that was probably meant as a distribution, such as `{min: 0, max: 1}`."""
    if written.keys() in ({"default"}, {"value"}):
        what = f"this is passed on as the mapping {brief(written)}"
        diagnostics.warn(keys, what, f"Write the value alone, or add a distribution. {IF_MEANT}")
    if written.get("type", "float") not in _RANGE_TYPES:
        return  # a component, such as {type: Clamp, min: 0, max: 1}
    names = [key for key in written if key not in _BESIDE_A_RANGE or isinstance(written[key], list)]
    lists = [key for key in names if isinstance(written[key], list)]
    if lists and set(names) - {lists[0]} <= _BESIDE_A_RANGE and (meant := _intended_kind(lists[0])):
        what = f"{lists[0]} is not a distribution. Did you mean {meant}?"
        diagnostics.error(keys, what, f"Write {{{meant}: {brief(written[lists[0]])}}}. {IF_MEANT}")
    for low, high in (("min", "max"), ("low", "high"), ("lower", "upper")):
        if set(names) == {low, high} and is_number(written[low]) and is_number(written[high]):
            fix = f"Write {{uniform: {brief([written[low], written[high]])}}}, or loguniform, int or logint."
            diagnostics.error(keys, f"{low} and {high} do not make a range here", f"{fix} {IF_MEANT}")


def check_value(value: Any, keys: Keys, diagnostics: Diagnostics) -> None:
    """Warn of a number in quotes, and of a list where a choice was probably meant."""
    if isinstance(value, str) and len(value) < 30 and _IS_FRACTION(value):
        diagnostics.warn(keys, f"{brief(value)} is text, not a number", "Remove the quotes.")
    is_several = isinstance(value, list) and len(value) > 1 and all(map(is_number, value))
    if keys[-1] in _SINGLE_NUMBERS and is_several:
        fix = f"To search them, write {{choice: {brief(value)}}}. To pass the list, write {{literal: ...}}."
        diagnostics.warn(keys, "every trial gets this whole list", fix)


def _intended_kind(name: str) -> str | None:
    lowered = name.lower()
    if lowered in _OTHER_NAMES or lowered in _NOT_TYPOS:
        return _OTHER_NAMES.get(lowered)
    scrambled = [kind for kind in KINDS if sorted(kind) == sorted(lowered)]
    return next(iter(scrambled + get_close_matches(lowered, KINDS, n=1, cutoff=0.82)), None)
