"""The searched parameters, one by one, with the trials in which each exists."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tune.space import SearchSpace, brief
from tune.space.labels import distinguishing_keys
from tune.space.tree import Choice, Distribution, Group, Node, Range, searched_in
from tune.storage.trials import TrialState


@dataclass(eq=False)
class Dimension:
    """One searched parameter, with its value in each trial that has it."""

    node: Distribution
    # With its branch, as in "optimizer.lr (SGD)".
    label: str
    # By trial number: a range's value, or the index of a choice's option.
    values: dict[int, float] = field(default_factory=dict)

    @cached_property
    def options(self) -> list[str]:
        """Empty for a range."""
        return option_names(self.node) if isinstance(self.node, Choice) else []

    @property
    def has_bounds(self) -> bool:
        """Whether it is a range with ends, which a normal distribution is not."""
        return isinstance(self.node, Range) and not {"normal", "lognormal"} & self.node.written.keys()

    def fraction(self, value: float) -> float:
        """Where a value lies on the scale that it was searched on: 0 at the low bound, 1 at the high one."""
        axis = self.node.axis
        position = self.node.scale.position(value) if isinstance(self.node, Range) else value
        if axis.log:
            return math.log(max(position, 1e-300) / axis.low) / math.log(axis.high / axis.low)
        return (position - axis.low) / (axis.high - axis.low)

    def bound(self, high: bool) -> float:
        return self.node.draw(lambda axis: axis.high if high else axis.low)


def dimensions(params: SearchSpace, trials: Sequence[TrialState]) -> list[Dimension]:
    found = {
        node: Dimension(node, (node.path or "params") + (f" ({', '.join(branches)})" if branches else ""))
        for node, branches in _distributions(params.root, ())
        if node.axis.low < node.axis.high
    }
    for trial in trials:
        for node, value in searched_in(params.root, trial.params):
            if node in found:
                found[node].values[trial.number] = value
    return list(found.values())


def option_names(choice: Choice) -> list[str]:
    return [_name(choice, option) or f"option {index}" for index, option in enumerate(choice.options, 1)]


def _name(choice: Choice, option: Node) -> str:
    if isinstance(option, Range):
        return " to ".join(brief(option.scale.value(end)) for end in (option.axis.low, option.axis.high))
    if isinstance(option, Group) and not option.is_list and (keys := distinguishing_keys(choice, option)):
        values = {key: option.parts[key].complete() for key in keys}
        return " ".join(v if isinstance(v, str) else f"{key}={brief(v)}" for key, v in values.items())
    if not option.is_constant():
        return ""
    value = option.complete()
    return value if isinstance(value, str) else brief(value)


def _distributions(node: Node, branches: tuple[str, ...]) -> Iterator[tuple[Distribution, tuple[str, ...]]]:
    if isinstance(node, Distribution):
        yield node, branches
    names = [(name,) for name in option_names(node)] if isinstance(node, Choice) else None
    for index, child in enumerate(node.children()):
        yield from _distributions(child, branches + (names[index] if names else ()))
