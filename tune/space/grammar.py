"""Builds the parameter tree from what is written under `params`."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from tune.errors import did_you_mean
from tune.space import bounds
from tune.space.axis import Axis
from tune.space.lookalikes import IF_MEANT, check_mapping, check_value
from tune.space.problems import Keys, Problems, Unreadable, dotted
from tune.space.ranges import RANGES, build_range
from tune.space.tree import REFERENCE, Choice, Distribution, Fixed, Group, Node, Reference
from tune.space.values import is_number
from tune.space.writing import brief

# Each kind of distribution, and the keys that may stand beside it.
KINDS: dict[str, tuple[str, ...]] = {
    **{kind: (*form.takes, "default") for kind, form in RANGES.items()},
    "choice": ("weights", "default"),
    "literal": (),
}
MODIFIERS = {modifier for modifiers in KINDS.values() for modifier in modifiers}


def kind_of(value: Any) -> str | None:
    """Which distribution a value is written as, if any."""
    return next((key for key in value if key in KINDS), None) if isinstance(value, Mapping) else None


def build_tree(params: Any, problems: Problems) -> Node:
    if not isinstance(params, Mapping) or kind_of(params) not in (None, "choice"):
        what = f"expected a mapping of names to values, got {brief(params)}"
        problems.error(
            ("params",), what, "Indent the parameters under it, as in  lr: {loguniform: [1e-4, 1]}"
        )
        params = {}
    if (searched := _count_searched(params)) > bounds.SEARCHED_PARAMETERS:
        what = f"{searched:,} searched parameters are past the limit of {bounds.SEARCHED_PARAMETERS:,}"
        problems.stop(("params",), what, "Fix some of them.")
    root = _build(params, ("params",), problems)
    if isinstance(root, Choice) and not all(isinstance(o, Group) and not o.is_list for o in root.options):
        what = "each option of a choice right under params must be a mapping of parameters"
        problems.error(
            ("params", "choice"), what, "Give the choice a name, as in  width: {choice: [64, 128]}"
        )
    seen = set()
    for node in (node for node in root.walk() if isinstance(node, Distribution)):
        if node.axis.key in seen:
            problems.error(node.keys, "two parameters have this dotted path", "Rename one of them.")
        seen.add(node.axis.key)
    return root


def _count_searched(value: Any) -> int:
    if not isinstance(value, dict | list) or (kind := kind_of(value)) == "literal":
        return 0
    return bool(kind) + sum(map(_count_searched, value.values() if isinstance(value, dict) else value))


def _build(value: Any, keys: Keys, problems: Problems) -> Node:
    path = dotted(keys[1:])
    check_value(value, keys, problems)
    if isinstance(value, str) and REFERENCE.search(value):
        return Reference(keys, path, value)
    if isinstance(value, list):
        items = {index: _build(item, (*keys, index), problems) for index, item in enumerate(value)}
        return Group(keys, path, items, is_list=True)
    if not isinstance(value, dict):
        return Fixed(keys, path, value)
    if (kind := kind_of(value)) is None:
        if "" in value:
            problems.error(keys, "a parameter has no name", "Write a name before the colon.")
        elif len(keys) > 1:
            check_mapping(value, keys, KINDS, problems)
        parts = {key: _build(item, (*keys, key), problems) for key, item in value.items()}
        return Group(keys, path, parts, is_list=False)
    if isinstance(value[kind], Unreadable):
        return Fixed(keys, path, None)
    _refuse_strangers(kind, value, keys, problems)
    if kind == "literal":
        return Fixed(keys, path, value[kind])
    if kind == "choice":
        node: Node | None = _choice(value, keys, path, problems)
    else:
        node = build_range(kind, value, keys, _axis_key(keys), problems)
    return node or Fixed(keys, path, None)


def _choice(written: dict[str, Any], keys: Keys, path: str, problems: Problems) -> Choice | None:
    options, weights = written["choice"], written.get("weights")
    if not isinstance(options, list) or not options:
        what = f"a choice needs a list of at least one option, got {brief(options)}"
        problems.error((*keys, "choice"), what, "Write, for example: {choice: [relu, gelu]}")
        return None
    fit = isinstance(weights, list) and len(weights) == len(options)
    if "weights" in written and not (fit and all(is_number(w) and 0 < w < 1e300 for w in weights or ())):
        what = f"expected {len(options)} numbers above 0, one for each option, got {brief(weights)}"
        problems.error(
            (*keys, "weights"), what, "Write, for example: {choice: [relu, gelu], weights: [3, 1]}"
        )
        weights = None
    axis = Axis(_axis_key(keys), path, "choice", 0, len(options) - 1, weights=weights and tuple(weights))
    nodes = tuple(_build(option, (*keys, "choice", index), problems) for index, option in enumerate(options))
    return Choice(keys, path, axis, written, nodes)


def _axis_key(keys: Keys) -> str:
    text = ""
    for before, key in pairwise(keys):
        text = f"{text.removesuffix('.choice')}[{key}]" if before == "choice" else f"{text}.{key}"
    return text.removeprefix(".") or "params"


def _refuse_strangers(kind: str, written: dict[str, Any], keys: Keys, problems: Problems) -> None:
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
        problems.error((*keys, key), f"{key} cannot stand beside {kind}", fix)
