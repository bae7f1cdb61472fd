"""`epochs: ${params.NAME}`: a parameter gives each trial its own last epoch."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from tune.errors import did_you_mean
from tune.space import MISSING, SearchSpace, brief, is_number, kind_of, look_up
from tune.space.diagnostics import Diagnostics, Table
from tune.space.tree import REFERENCE, Choice, Fixed, Group, Node, Range, Reference

_MOST_EPOCHS = 10**9
_NAMES_THE_LENGTH = re.compile(r"((n|nb|no|num|number|of|max|total|train|training)[-_]?)*epochs?")
# Under these, `epochs` is the length of a part of the training.
_NAMES_A_PART = re.compile("stage|phase|warm|sched|freez|pretrain|ppo")


def length_parameter(epochs: Any) -> str | None:
    """The path of the parameter that the value of `epochs` refers to, if it does."""
    match = REFERENCE.fullmatch(epochs) if isinstance(epochs, str) else None
    return match[1] if match else None


def names_the_length(path: str) -> bool:
    """Whether a parameter's name says that it is the number of epochs to train."""
    parents, _, name = path.lower().rpartition(".")
    return bool(_NAMES_THE_LENGTH.fullmatch(name)) and not _NAMES_A_PART.search(parents)


def move_distribution_to_params(document: Table, diagnostics: Diagnostics) -> None:
    """A distribution under `epochs` is short for `params.epochs` and a reference to it."""
    if not kind_of(document.get("epochs")):
        return
    place = document.places["epochs"]
    if "params" not in document:
        document.put("params", Table(), place)
    params = document["params"]
    if not isinstance(params, Table) or kind_of(params) or _has_own_epochs(params, place.origin):
        what = "a distribution here becomes params.epochs, and params has no room for that"
        diagnostics.stop(("epochs",), what, "Search it under params, and write epochs: ${params.epochs}")
    params.put("epochs", document["epochs"], place)
    document["epochs"] = "${params.epochs}"


def _has_own_epochs(params: Table, origin: str) -> bool:
    """One from another origin gives way, as to any override."""
    return "epochs" in params and params.places["epochs"].origin == origin


def longest_trial(
    path: str, params: SearchSpace, first_trials: Sequence[dict[str, Any]], diagnostics: Diagnostics
) -> int:
    """The largest value of the parameter at `path`. Reports each value that is no number of epochs."""
    found = list(extreme_values(params.root, path))
    if any(value is MISSING for _, value in found):
        _report_absence(path, any(value is not MISSING for _, value in found), params, diagnostics)
        return 1
    given = [(node.keys, value) for node, value in found]
    if all(_is_length(value) for _, value in given):
        # A default or a first trial may lie outside the space.
        given.append((found[0][0].keys, look_up(params.defaults(), path)))
        given += [(("first_trials", i), look_up(trial, path)) for i, trial in enumerate(first_trials)]
    for keys, value in dict(reversed([entry for entry in given if not _is_length(entry[1])])).items():
        got = "missing" if value is MISSING else brief(value)
        what = f"epochs is ${{params.{path}}}, which must be a whole number from 1 up, but can be {got}"
        diagnostics.error(keys, what, "Write, for example: {int: [3, 12]} or {choice: [5, 10, 20]}")
    return max((int(value) for _, value in given if _is_length(value)), default=1)


def extreme_values(root: Node, path: str) -> Iterator[tuple[Node, Any]]:
    """What a parameter can be, and where that is written. A range gives its ends, and a value between."""

    def visit(node: Node, rest: str) -> Iterator[tuple[Node, Any]]:
        if isinstance(node, Choice):
            for option in node.options:
                yield from visit(option, rest)
        elif isinstance(node, Reference) and (target := length_parameter(node.text)):
            # The references' own check has shown that the target exists wherever this one does.
            found = [*visit(root, f"{target}.{rest}" if rest else target)]
            yield from [entry for entry in found if entry[1] is not MISSING] if not rest else found
        elif isinstance(node, Fixed):
            yield node, look_up(node.value, rest)
        elif not rest and isinstance(node, Range):
            yield from ((node, value) for value in _ends_and_next(node))
        elif not rest:
            is_list = isinstance(node, Group) and node.is_list
            yield node, node.text if isinstance(node, Reference) else [] if is_list else {}
        elif isinstance(node, Group) and (step := node.step_into(rest)):
            yield from visit(*step)
        else:
            yield node, MISSING

    return visit(root, path)


def _ends_and_next(node: Range) -> list[float]:
    """If these are whole, so is every value of the range."""
    low, high = (node.scale.value(node.axis.nearest(end)) for end in (node.axis.low, node.axis.high))
    stride = node.written.get("round") or node.written.get("step") or (0.5 if node.size() is None else 1)
    return [low, high, min(low + stride, high)]


def _is_length(value: Any) -> bool:
    return is_number(value) and value == int(value) and 1 <= value <= _MOST_EPOCHS


def _report_absence(path: str, in_some: bool, params: SearchSpace, diagnostics: Diagnostics) -> None:
    if in_some:
        what = f"${{params.{path}}} exists only in some branches of a choice"
        diagnostics.error(("epochs",), what, "Give every branch that parameter.")
    else:
        nearest = did_you_mean(path, {node.path for node in params.root.walk()})
        fix = nearest or "Give the full dotted path of a parameter."
        diagnostics.error(("epochs",), f"${{params.{path}}} names no parameter", fix)
