"""`first_trials`: parameters to try before the sampler's, completed from the defaults."""

from typing import Any

from tune.errors import did_you_mean
from tune.space import SearchSpace, bounds, brief, flatten, plain
from tune.space.diagnostics import Diagnostics
from tune.space.tree import Choice, Fixed, Group, Node, Positions, Range
from tune.space.values import count_values, same, step_into

_EXAMPLE = "Write, for example: first_trials: [{lr: 0.1}, {lr: 0.01, width: 64}]"


def complete_first_trials(
    entries: Any, params: SearchSpace, diagnostics: Diagnostics
) -> list[dict[str, Any]]:
    if not isinstance(entries, list):
        diagnostics.error(("first_trials",), f"expected a list of parameters, got {brief(entries)}", _EXAMPLE)
        return []
    trials, values = [], 0
    for index, entry in enumerate(entries):
        keys = ("first_trials", index)
        if not isinstance(entry, dict):
            diagnostics.error(keys, f"expected a mapping of parameters, got {brief(entry)}", _EXAMPLE)
            continue
        # A complete entry is taken whole: filled in, it might pass for part of a larger branch.
        positions = params.locate(entry)
        given = nest(plain(entry), [params.root]) if positions is None else {}
        for path in _unknown_paths(params.root, given):
            nearest = did_you_mean(path, {node.path for node in params.root.walk()})
            place = diagnostics.place((*keys, next((key for key in entry if path.startswith(key)), "")))
            fix = "Give only parameters that are under params, in the branch that this trial takes."
            diagnostics.error(keys, f"the space has no parameter {path}.{nearest}", fix, place)
        trials.append(params.complete(given) if positions is None else _exact(entry, params, positions))
        # Each entry is kept complete, and the space must still be small enough to be read again.
        if (values := values + count_values(trials[-1])) > bounds.VALUES // 2:
            what = f"once completed, they are past the limit of {bounds.VALUES // 2:,} keys and values"
            diagnostics.stop(("first_trials",), what, "List fewer.")
    return trials


def _exact(entry: dict[str, Any], params: SearchSpace, positions: Positions) -> dict[str, Any]:
    """The entry with the space's own types, as 1.0 for 1, unless drawing it again would change a digit."""
    drawn = params.draw(positions.__getitem__)
    return drawn if same(drawn, entry) else plain(entry)


def nest(entry: dict[str, Any], nodes: list[Node]) -> dict[str, Any]:
    """Turns `optimizer.lr` into nested keys, unless the space itself has that dotted name."""
    groups = [group for node in nodes for group in _groups(node)]
    names = {name for group in groups for name in group.parts}
    nested: dict[str, Any] = {}
    for path, value in entry.items():
        name, rest = step_into(dict.fromkeys(names), path) or (path, "")
        if rest:
            value = {rest: value}
        earlier = nested.get(name)
        nested[name] = earlier | value if isinstance(earlier, dict) and isinstance(value, dict) else value
    for name, value in nested.items():
        if isinstance(value, dict) and name in names:
            nested[name] = nest(value, [group.parts[name] for group in groups if name in group.parts])
    return nested


def _groups(node: Node) -> list[Group]:
    if isinstance(node, Choice):
        return [group for option in node.options for group in _groups(option)]
    return [node] if isinstance(node, Group) and not node.is_list else []


def _unknown_paths(node: Node | None, given: Any) -> list[str]:
    if isinstance(node, Choice):
        return _unknown_paths(node.nearest(given), given)
    if node is None or isinstance(node, Fixed) or not isinstance(given, dict):
        return []
    prefix = f"{node.path}." if node.path else ""
    if not isinstance(node, Group):
        return [prefix + path for path in flatten(given)] if isinstance(node, Range) else []
    found = [prefix + key for key in given if key not in node.parts]
    return found + [path for key in given for path in _unknown_paths(node.parts.get(key), given[key])]
