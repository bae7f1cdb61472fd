"""Picks out, for display, the values that make one trial differ from another."""

from typing import Any

from tune.space.tree import Choice, Distribution, Fixed, Group, Node
from tune.space.values import plain


def searched_values(node: Node, value: Any) -> dict[str, Any]:
    if isinstance(node, Choice):
        branch = node.nearest(value)
        if isinstance(branch, Choice):
            return searched_values(branch, value)
        if isinstance(branch, Group) and not branch.is_list:
            names = [key for key in distinguishing_keys(node, branch) if key in value]
            marks = {branch.parts[key].path: plain(value[key]) for key in names}
            if shown := marks | searched_values(branch, value):
                return shown
    if isinstance(node, Distribution):
        return {node.path or "params": plain(value)}
    shown = {}
    if isinstance(node, Group):
        given = node.split(value) or {}
        for key, part in node.parts.items():
            if key in given:
                shown.update(searched_values(part, given[key]))
    return shown


def distinguishing_keys(choice: Choice, branch: Group) -> list[str]:
    """The keys whose fixed values tell a branch from the other options: a name if there is one."""
    others = [option for option in choice.options if option is not branch]
    fixed = {key: part for key, part in branch.parts.items() if part.is_constant()}
    sharing = {key: sum(_has(other, key, part) for other in others) for key, part in fixed.items()}
    for key, part in fixed.items():
        if not sharing[key] and isinstance(part, Fixed) and isinstance(part.value, str):
            return [key]
    return [key for key in fixed if sharing[key] < len(others)]


def _has(option: Node, key: str, part: Node) -> bool:
    if not isinstance(option, Group) or key not in option.parts:
        return False
    return option.parts[key].is_constant() and option.parts[key].locate(part.complete(), {}) is not None
