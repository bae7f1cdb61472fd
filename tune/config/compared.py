"""`compare`: finds the choice that it names."""

from dataclasses import dataclass
from typing import Any

from tune.errors import did_you_mean
from tune.space import SearchSpace, is_number
from tune.space.diagnostics import Diagnostics
from tune.space.tree import Choice, Group, Node, searched_in

_MOST_OPTIONS = 12


@dataclass(frozen=True)
class ComparedChoice:
    """A choice that every trial makes, and whose options are each tuned in their own right."""

    space: SearchSpace
    node: Choice
    # The key that names each branch, if `compare` ends in one.
    key: str | None = None

    @property
    def options(self) -> range:
        return range(len(self.node.options))

    @property
    def sizes(self) -> list[float] | None:
        """The options, if they are all positive numbers."""
        values: list[Any] = [
            option.complete() if option.is_constant() else None for option in self.node.options
        ]
        return values if all(is_number(value) and value > 0 for value in values) else None

    def option_of(self, params: dict[str, Any]) -> int | None:
        """None for an option that a resume has removed."""
        return next((int(at) for node, at in searched_in(self.space.root, params) if node is self.node), None)


def find_compared(path: str, space: SearchSpace) -> ComparedChoice | None:
    choices = _choices_of_all_trials(space.root)
    for meant in (path, path.removeprefix("params.")):
        for node in choices:
            key = meant.removeprefix(f"{node.path}." * bool(node.path))
            if node.path == meant:
                return ComparedChoice(space, node)
            branches = [
                option for option in node.options if isinstance(option, Group) and key in option.parts
            ]
            is_name = len(branches) == len(node.options) and all(
                one.parts[key].is_constant() for one in branches
            )
            if is_name and (key != meant or not node.path):
                return ComparedChoice(space, node, key)
    return None


def check_compared(path: str, space: SearchSpace, diagnostics: Diagnostics) -> None:
    if (found := find_compared(path, space)) is None:
        names = [node.path for node in _choices_of_all_trials(space.root)]
        fix = did_you_mean(path, names).strip() or (f"Write one of: {', '.join(names)}" if names else "")
        what = f"{path} is not a choice that every trial makes"
        diagnostics.error(("compare",), what, fix or "List the options under params, as in {choice: [a, b]}")
    elif not 2 <= len(found.options) <= _MOST_OPTIONS:
        what = f"{path} must have from 2 to {_MOST_OPTIONS} options, and has {len(found.options)}"
        diagnostics.error(("compare",), what, "Change its options, or remove compare.")


def _choices_of_all_trials(node: Node) -> list[Choice]:
    if isinstance(node, Choice):
        return [node]
    return [choice for child in node.children() for choice in _choices_of_all_trials(child)]
