"""`${params.x}`: checked when a space is read, and filled in for each trial."""

from collections.abc import Iterator
from typing import Any

from tune.errors import did_you_mean
from tune.space import bounds
from tune.space.problems import Problems
from tune.space.tree import REFERENCE, Choice, Fixed, Group, Node, Reference
from tune.space.values import MISSING, look_up, step_into

# What one value adds to the size of a trial's parameters, in characters, so that both bounds are one sum.
_VALUE = bounds.CHARACTERS // bounds.VALUES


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


def check_references(root: Node, problems: Problems) -> None:
    """Every reference must have a target in every trial, with no loop and no runaway growth."""
    references = [node for node in root.walk() if isinstance(node, Reference)]
    targets: dict[Node, list[Node]] = {}
    for reference in references:
        targets[reference] = []
        for path in REFERENCE.findall(reference.text):
            found = list(_targets(root, path, reference))
            targets[reference] += filter(None, found)
            if not any(found):
                nearest = did_you_mean(f"params.{path}", {f"params.{node.path}" for node in root.walk()})
                fix = nearest or "Give the full dotted path of a parameter that is written in params."
                problems.error(reference.keys, f"${{params.{path}}} names no parameter", fix)
            elif not all(found):
                what = f"${{params.{path}}} exists only in some branches of a choice"
                problems.error(reference.keys, what, "Move the reference into those branches.")
    sizes: dict[Node, int] = {}
    heights: dict[Node, int] = {}

    def measure(node: Node, chain: list[Node]) -> None:
        if node in sizes:
            return
        if node in chain:
            loop = " -> ".join(f"params.{link.path}" for link in [*chain[chain.index(node) :], node])
            problems.stop(node.keys, f"references form a loop: {loop}", "Give one of them a value.")
        parts = targets.get(node) or node.children()
        if len(chain) <= 2 * bounds.DEPTH:
            for part in parts:
                measure(part, [*chain, node])
            own = len(str(node.value)) if isinstance(node, Fixed) else len(getattr(node, "text", ""))
            sizes[node] = max(own, _VALUE) + sum(sizes[part] for part in parts)
            heights[node] = 1 + max((heights[part] for part in parts), default=0)
        if heights.get(node, bounds.DEPTH + 1) > bounds.DEPTH or sizes[node] > 2 * bounds.CHARACTERS:
            what = "with references expanded, the parameters are past the limits on size and nesting"
            problems.stop(node.keys, what, "Refer to single values, and to them directly.")

    if references:
        measure(root, [])


def _targets(node: Node, path: str, reference: Reference) -> Iterator[Node | None]:
    """What a path may name in a trial that has the reference. None stands for a branch that lacks it."""
    if not path:
        yield node
    elif isinstance(node, Choice):
        depth = len(node.keys)
        inside = reference.keys[: depth + 1] == (*node.keys, "choice")
        for option in [node.options[int(reference.keys[depth + 1])]] if inside else node.options:
            yield from _targets(option, path, reference)
    elif isinstance(node, Group) and (
        step := step_into(node.children() if node.is_list else node.parts, path)
    ):
        yield from _targets(node.parts[step[0]], step[1], reference)
    else:
        yield node if isinstance(node, Fixed) and look_up(node.value, path) is not MISSING else None
