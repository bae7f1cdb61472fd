"""Checks `${params.x}` references when a space is read, and fills them in for each trial."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from tune.errors import did_you_mean
from tune.space import bounds
from tune.space.diagnostics import Diagnostics, Keys
from tune.space.tree import REFERENCE, Choice, Fixed, Group, Node, Reference
from tune.space.values import MISSING, look_up

# What one value adds to the size of a trial's parameters, in characters, so that both bounds are one sum.
_VALUE = bounds.CHARACTERS // bounds.VALUES
_TOO_LARGE = (
    "with references expanded, the parameters are past the limits on size and nesting",
    "Refer to single values, and to them directly.",
)


def resolve_references(params: Any) -> Any:
    def find(path: str) -> Any:
        # A target can be absent only when a default or a first trial lies outside the space.
        found = look_up(params, path)
        return None if found is MISSING else resolve(found)

    def resolve(value: Any) -> Any:
        if isinstance(value, Reference):
            return value.resolve(find)
        if isinstance(value, dict):
            return {key: resolve(item) for key, item in value.items()}
        return [resolve(item) for item in value] if isinstance(value, list) else value

    return resolve(params)


def check_references(root: Node, diagnostics: Diagnostics) -> None:
    """Check that every reference has a target in every trial, forms no loop, and stays within the limits."""
    targets: dict[Node, list[Node]] = {}
    count = 0
    for reference in (node for node in root.walk() if isinstance(node, Reference)):
        targets[reference] = []
        for path in REFERENCE.findall(reference.text):
            found = list(_targets(root, path, reference.keys))
            targets[reference] += filter(None, found)
            if not all(found):
                _report_absence(reference.keys, path, any(found), root, diagnostics)
            if (count := count + len(found)) > bounds.VALUES:
                diagnostics.stop(reference.keys, *_TOO_LARGE)
    if targets:
        _check_expanded_size(root, targets, diagnostics)


def check_reference(root: Node, path: str, keys: Keys, diagnostics: Diagnostics) -> None:
    """Check that every trial has the parameter that a setting at `keys` refers to."""
    if not all(found := list(_targets(root, path, keys))):
        _report_absence(keys, path, any(found), root, diagnostics)


def names_a_parameter(root: Node, path: str) -> bool:
    """Whether some trial has it."""
    return any(_targets(root, path, ()))


def _report_absence(keys: Keys, path: str, in_some: bool, root: Node, diagnostics: Diagnostics) -> None:
    if in_some:
        what = f"${{params.{path}}} exists only in some branches of a choice"
        diagnostics.error(
            keys, what, "Move the reference into those branches." if keys[0] == "params" else "Use ${args}."
        )
    else:
        names = {node.path for node in islice(root.walk(), bounds.SEARCHED_PARAMETERS) if node.keys != keys}
        fix = did_you_mean(path, names) or "Give the full dotted path of a parameter."
        diagnostics.error(keys, f"${{params.{path}}} names no parameter", fix)


def _check_expanded_size(root: Node, targets: dict[Node, list[Node]], diagnostics: Diagnostics) -> None:
    measured: dict[Node, tuple[int, int]] = {}

    def measure(node: Node, chain: list[Node]) -> tuple[int, int]:
        """The size and the depth of a node once its references are expanded."""
        if node in chain:
            loop = " -> ".join(f"params.{step.path}" for step in [*chain[chain.index(node) :], node])
            diagnostics.stop(node.keys, f"references form a loop: {loop}", "Give one of them a value.")
        if len(chain) > bounds.DEPTH:
            diagnostics.stop(node.keys, *_TOO_LARGE)
        if node not in measured:
            parts = [measure(part, [*chain, node]) for part in targets.get(node) or node.children()]
            text = node.text if isinstance(node, Reference) else ""
            own = str(node.value) if isinstance(node, Fixed) else text
            size = max(len(own), _VALUE) + sum(size for size, _ in parts)
            measured[node] = size, 1 + max((depth for _, depth in parts), default=0)
        if measured[node][0] > 2 * bounds.CHARACTERS or measured[node][1] > bounds.DEPTH:
            diagnostics.stop(node.keys, *_TOO_LARGE)
        return measured[node]

    measure(root, [])


def _targets(node: Node, path: str, keys: Keys) -> Iterator[Node | None]:
    """What a path may name in a trial that has the reference at `keys`. None is a branch that lacks it."""
    if not path:
        yield node
    elif isinstance(node, Choice):
        depth = len(node.keys)
        inside = keys[: depth + 1] == (*node.keys, "choice")
        for option in [node.options[int(keys[depth + 1])]] if inside else node.options:
            yield from _targets(option, path, keys)
    elif isinstance(node, Group) and (step := node.step_into(path)):
        yield from _targets(*step, keys)
    else:
        yield node if isinstance(node, Fixed) and look_up(node.value, path) is not MISSING else None
